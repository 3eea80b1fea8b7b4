"""The C header of a model's library."""

import json
import re
from collections.abc import Sequence

from topi_ext.library.signature import NAMES, Port, Signature

MOST_RANK = 8

_HEADER = """\
/* Written by `topi-ext compile`. Link with -lm -pthread.

   Inputs, in order:
{inputs}
   Outputs, in order:
{outputs}

   A name stands for any size, which is the same wherever that name stands, and ? for one that a
   run decides. Tensors are dense and row-major. float16 and bfloat16 go as uint16_t, and bool as
   a byte. */
#ifndef TOPI_EXT_MODEL_{name}_H
#define TOPI_EXT_MODEL_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef TOPI_EXT_MODEL_TYPES
#define TOPI_EXT_MODEL_TYPES

typedef struct {{
  void* data;
  int64_t rank;
  int64_t shape[{rank}];
}} topi_ext_tensor;

/* An input or an output. The library owns it, and may add fields at its end. */
typedef struct {{
  const char* name;
  const char* dtype;             /* Such as "float32" or "int64". */
  int64_t rank;                  /* -1 if a run decides it. */
  const int64_t* shape;          /* -1 for a size that varies. */
  const char* const* size_names; /* Such a size's name, or NULL. */
  int64_t item_bytes;
}} topi_ext_port;

#endif

enum {{ {name}_inputs = {input_count}, {name}_outputs = {output_count} }};

/* One caller's working memory. All share the weights and a pool of threads. Different ones may run
   at once, and each may be used by one thread at a time. */
typedef struct {name} {name};

/* `threads` is the most that a run uses, the calling one included. 0 stands for as many as the
   process may use. It gives NULL if this CPU is too old, the weights are damaged or memory is
   short. */
{name}* {name}_create(int threads);

/* Gives 0 on success, 1 for a bad input, and 2 if memory ran out. After a failure it can run again.
   It fills in `outputs`, whose data holds until this detector's next run or its end. The inputs may
   lie at any address, and may be the last run's outputs. */
int {name}_run({name}*, const topi_ext_tensor* inputs, topi_ext_tensor* outputs);

/* Why the calling thread's last failed call failed. */
const char* {name}_error(void);

/* The pool's threads end with the last detector. NULL is allowed. */
void {name}_destroy({name}*);

/* These give NULL past the last. */
const topi_ext_port* {name}_input(int n);
const topi_ext_port* {name}_output(int n);
const char* {name}_metadata_key(int n);

/* The value that the model's file holds for a key, or NULL. */
const char* {name}_metadata(const char* key);
{labels}
#ifdef __cplusplus
}}
#endif

#endif
"""
_LABELS = """
/* The name of a label's class in UTF-8, or "" if it has none. */
static inline const char* {name}_label(int64_t label) {{
  static const char* const names[] = {{{names}}};
  return names[label >= 0 && label < {count} ? label : {count}];
}}
"""


def header(name: str, signature: Signature) -> str:
    for port in (*signature.inputs, *signature.outputs):
        if len(port.shape or ()) > MOST_RANK:
            raise ValueError(
                f"in C a tensor has at most {MOST_RANK} axes, and {port.name} has more"
            )
    return _HEADER.format(
        name=name,
        rank=MOST_RANK,
        labels=_labels(name, signature),
        inputs=_listed(signature.inputs),
        outputs=_listed(signature.outputs),
        input_count=len(signature.inputs),
        output_count=len(signature.outputs),
    )


def _labels(name: str, signature: Signature) -> str:
    if NAMES not in signature.metadata:
        return ""
    names = json.loads(signature.metadata[NAMES])
    texts = (
        re.sub(
            rb"[^\w .-]", lambda x: b"\\%03o" % x[0][0], str(own).encode(errors="replace")
        ).decode()
        for own in (*names, "")
    )
    return _LABELS.format(
        name=name, count=len(names), names=",".join(f'\n    "{x}"' for x in texts)
    )


def _listed(ports: Sequence[Port]) -> str:
    lines = (
        f"     {number}. {_in_comment(port.name)}: {port.dtype}[{_sizes(port)}]"
        for number, port in enumerate(ports)
    )
    return "\n".join(lines)


def _sizes(port: Port) -> str:
    if port.shape is None:
        return "..."
    return ", ".join("?" if size is None else _in_comment(str(size)) for size in port.shape)


def _in_comment(text: str) -> str:
    """With nothing that could end a comment or a line, or start a trigraph."""
    return re.sub(r"[^\w .,:/+()-]", lambda found: f"%{ord(found[0]):02X}", text, flags=re.ASCII)
