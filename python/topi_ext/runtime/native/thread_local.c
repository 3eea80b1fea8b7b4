/* Each thread's own state, in a library. */
#include "runtime.h"

OWN struct own_thread* own_thread(void) {
  static _Thread_local struct own_thread own;
  return &own;
}
