"""Names and arguments in Python's syntax trees."""

import ast

Function = ast.FunctionDef | ast.AsyncFunctionDef


def dotted(node: ast.AST | None) -> str:
    """The name of an expression: `a.b["c"]` gives a.b.c. A part that is not a name is left empty."""
    parts = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", "")
        parts.append(key if isinstance(key, str) else "")
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def argument(call: ast.Call, keyword: str | None, position: int | None = None) -> ast.expr | None:
    """The argument that a call passes by this keyword, or else at this position."""
    for item in call.keywords:
        if item.arg and item.arg == keyword:
            return item.value
    if position is not None and 0 <= position < len(call.args):
        return call.args[position]
    return None


def label(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else dotted(node)


def defaults(function: Function) -> dict[str, ast.expr | None]:
    """The default values of a function's parameters, by name."""
    arguments = function.args
    names = [item.arg for item in (*arguments.posonlyargs, *arguments.args)]
    positional = dict(zip(reversed(names), reversed(arguments.defaults), strict=False))
    keyword_names = [item.arg for item in arguments.kwonlyargs]
    return positional | dict(zip(keyword_names, arguments.kw_defaults, strict=True))


def entries(node: ast.Dict | ast.Call) -> dict[str, ast.expr]:
    """A dict's entries or a call's keywords. A `**more` is named "", and hides a dict's earlier entries."""
    if isinstance(node, ast.Call):
        return {item.arg or "": item.value for item in node.keywords}
    start = max((at for at, key in enumerate(node.keys) if key is None), default=0)
    pairs = zip(node.keys[start:], node.values[start:], strict=True)
    return {label(key) if key else "": value for key, value in pairs}
