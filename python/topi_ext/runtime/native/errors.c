/* The errors that kernels raise. */
#include "runtime.h"

/* In place of TVMFFIErrorSetRaisedFromCStrParts. */
OWN void own_raise_parts(const char* kind, const char** parts, int32_t count) {
  struct own_error* error = own_error();
  /* Only the check of the CPU raises that kind. */
  error->status = strcmp(kind, "RuntimeError") ? OWN_BAD_ARGUMENT : OWN_OLD_CPU;
  error->message[0] = 0;
  for (int32_t n = 0; n < count; n++)
    strncat(error->message, parts[n], sizeof error->message - 1 - strlen(error->message));
}

/* In place of TVMFFIErrorSetRaisedFromCStr. */
OWN int own_raise(const char* kind, const char* message) {
  own_raise_parts(kind, &message, 1);
  return 0;
}
