"""Read the Python tags in the config.yml that Zoo saves beside an agent as the plain data that they stand for."""

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

_PREFIX = "tag:yaml.org,2002:"


def as_plain_node(node: Node) -> Node:
    """Nothing is imported or called: a class becomes its import path."""
    tag, marks = str(node.tag).removeprefix(_PREFIX), (node.start_mark, node.end_mark)
    if tag == "python/tuple" and isinstance(node, SequenceNode):
        return SequenceNode(f"{_PREFIX}seq", node.value, *marks)
    if tag.startswith("python/name:"):
        return ScalarNode(f"{_PREFIX}str", tag.removeprefix("python/name:"), *marks)
    if tag == "python/object/apply:collections.OrderedDict" and _is_list(node, 1) and _is_list(node.value[0]):
        pairs = node.value[0].value
        if all(_is_list(pair, 2) for pair in pairs):
            return MappingNode(f"{_PREFIX}map", [tuple(pair.value) for pair in pairs], *marks)
    return node


def _is_list(node: Node, length: int | None = None) -> bool:
    return isinstance(node, SequenceNode) and length in (None, len(node.value))
