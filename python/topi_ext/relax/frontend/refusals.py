"""One error for all the nodes of a model that cannot be compiled."""

from collections.abc import Sequence

_MOST_NAMES, _MOST_REASONS, _LONGEST_NAME, _LONGEST_REASON = 3, 4, 60, 240

UNKNOWN = "the operator is not supported"
FOREIGN = "operators of other domains are not supported"
UNREAD = "layers of this type are not supported"
_REMEDIES = {
    UNREAD: "Remove those layers from the file, or replace them by standard ones.",
    UNKNOWN: "Export the model without the unsupported operators, "
    "or cut them off with onnx.utils.extract_model.",
    FOREIGN: "Export the model with standard operators alone, before any engine optimises it.",
}
_OTHERWISE = (
    "Change those nodes where the model is exported. If a size is at fault, "
    "give the inputs' shapes with shapes= or --shape."
)


class Refusals:
    def __init__(self) -> None:
        #: For each operator and reason, the nodes.
        self._nodes: dict[str, dict[str, dict[str, None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def note(self, operator: str, node: str, reason: str) -> None:
        reasons = self._nodes.setdefault(shortened(operator), {})
        reasons.setdefault(shortened(reason, _LONGEST_REASON), {})[node] = None

    def __str__(self) -> str:
        lines, remedies = ["cannot compile these nodes:"], dict[str, None]()
        for operator, reasons in self._nodes.items():
            groups = [(reason, list(nodes)) for reason, nodes in reasons.items()]
            if others := [node for _, nodes in groups[_MOST_REASONS:] for node in nodes]:
                groups[_MOST_REASONS:] = [("for other reasons", others)]
            lines += [f"  {operator}: {reason} ({_listed(nodes)})" for reason, nodes in groups]
            remedies |= dict.fromkeys(_REMEDIES.get(reason, _OTHERWISE) for reason in reasons)
        return "\n".join([*lines, *remedies])


def _listed(nodes: Sequence[str]) -> str:
    names, rest = ", ".join(map(shortened, nodes[:_MOST_NAMES])), len(nodes) - _MOST_NAMES
    return f"{names} and {rest} more" if rest > 0 else names


def shortened(text: str, longest: int = _LONGEST_NAME) -> str:
    """On one line, and without its middle if it is long."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    half = longest // 2 - 2
    return text if len(text) <= longest else f"{text[:half]}...{text[-half:]}"
