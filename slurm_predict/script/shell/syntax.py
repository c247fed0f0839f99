"""A script's structure, by tree-sitter."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from importlib import import_module, machinery, util
from typing import NamedTuple

import tree_sitter

from slurm_predict.script import limits
from slurm_predict.script.shell.lexer import Lexer, ShellSyntaxError, Word
from slurm_predict.script.text import Place

_WORD = re.compile(rb"(?<!\S)w(\d+)(?!\S)")
_GRAMMAR = "tree_sitter_bash"
_STATEMENTS = ("command", "list", "pipeline", "function_definition", "if_statement", "for_statement", ";")


class Node(NamedTuple):
    """One command, simple or compound. `kind` names the method of the evaluator that runs it."""

    kind: str
    children: Sequence["Node"] = ()
    words: Sequence[Word] = ()
    marks: Sequence[str] = ()  # its keywords and operators, such as `until` or `&&`


class Script(NamedTuple):
    body: Node  # the commands before the first syntax error, which bash would run too
    fault: str | None  # that error, if there is one


@cache
def _parser() -> tree_sitter.Parser:
    """Make the parser from the grammar's binding alone, since importing its whole package takes 8 ms."""
    package = util.find_spec(_GRAMMAR)
    spec = None
    if package:
        spec = machinery.PathFinder.find_spec(f"{_GRAMMAR}._binding", package.submodule_search_locations)
    grammar = util.module_from_spec(spec) if spec else import_module(_GRAMMAR)
    if spec and spec.loader:
        spec.loader.exec_module(grammar)
    return tree_sitter.Parser(tree_sitter.Language(grammar.language()))


@lru_cache(maxsize=8)  # the scripts of a parameter sweep differ only in their words
def _tree(skeleton: str) -> tree_sitter.Node:
    return _parser().parse(skeleton.replace(" ( )", "()").encode() + b"\n").root_node


def parse(text: str, locate: Callable[[int, str], Place], budget: limits.Budget) -> Script:
    lexer, fault = Lexer(text, locate, budget), None
    skeleton: list[str] = []
    try:
        lexer.scan(skeleton)
    except ShellSyntaxError as error:
        while skeleton and skeleton[-1] != "\n":
            skeleton.pop()
        fault = f"{locate(lexer.line, '').origin}: {error}"
    root = _tree(" ".join(skeleton))
    builder, sound = _Builder(lexer.words), []
    for child in root.children:
        if child.has_error or (root.is_error and child.type not in _STATEMENTS):
            first = builder.words_in(child)[:1]
            where = first[0].place.origin if first else locate(lexer.line, "").origin
            fault = fault or f"{where}: this is not valid in bash"
            break
        sound.append(child)
    return Script(builder.sequence(sound), fault)


class _Builder:
    """Turns tree-sitter's tree of the skeleton into `Node`s that hold the real words."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.words, self.deeper = words, limits.Nesting("levels of nested commands")

    def words_in(self, *nodes: tree_sitter.Node) -> list[Word]:
        text = b" ".join([node.text or b"" for node in nodes])
        return [self.words[int(number)] for number in _WORD.findall(text)]

    def sequence(self, nodes: Iterable[tree_sitter.Node]) -> Node:
        children: list[Node] = []
        for node in nodes:
            if node.is_named:
                children.append(self.statement(node))
            elif node.type == "&" and children:
                children[-1] = Node("background", [children[-1]])
        return Node("sequence", children)

    def statement(self, node: tree_sitter.Node) -> Node:
        if node.type == "command":
            return Node("command", words=self.words_in(node))
        with self.deeper:
            return self._compound(node, node.children)

    def _compound(self, node: tree_sitter.Node, parts: list[tree_sitter.Node]) -> Node:
        match node.type:
            case "list":
                return self._chain(node)
            case "pipeline" | "negated_command":
                return Node(node.type, [self.statement(part) for part in parts if part.is_named])
            case "subshell":
                return Node("subshell", [self.sequence(parts)])
            case "redirected_statement":
                return Node("redirected", [self.statement(parts[0])], self.words_in(*parts[1:]))
            case "if_statement":
                return self._conditional(parts)
            case "while_statement":
                condition, body = self.sequence(parts[:-1]), self.statement(parts[-1])
                return Node("repeat", [condition, body], marks=[parts[0].type])
            case "for_statement":
                marks = [part.type for part in parts if part.type in ("in", "select")]
                return Node("for_each", [self.statement(parts[-1])], self.words_in(*parts[:-1]), marks)
            case "case_statement":
                items = [self._case_item(part.children) for part in parts if part.type == "case_item"]
                return Node("case", items, self.words_in(parts[1]))
            case "function_definition":
                name, code = node.children_by_field_name("name"), node.children_by_field_name("body")
                return Node("define", [self.sequence(code)], self.words_in(*name))
        return self.sequence(parts)

    def _chain(self, node: tree_sitter.Node) -> Node:
        children, operators = [], []
        while node.type == "list":  # a long chain nests too deeply for recursion
            node, operator, right = node.children
            children.append(self.statement(right))
            operators.append(operator.type)
        return Node("chain", [self.statement(node), *reversed(children)], (), ["", *reversed(operators)])

    def _conditional(self, parts: list[tree_sitter.Node]) -> Node:
        """Build an `if`. Its children are conditions and bodies in turn, and then any `else`."""
        clauses = [part.children for part in parts if part.type in ("elif_clause", "else_clause")]
        children = []
        first_clause = [part for part in parts if not part.type.endswith("_clause")]
        for clause in (first_clause, *clauses):
            then = next((at for at, part in enumerate(clause) if part.type == "then"), 0)
            if then:
                children.append(self.sequence(clause[:then]))
            children.append(self.sequence(clause[then:]))
        return Node("conditional", children)

    def _case_item(self, parts: list[tree_sitter.Node]) -> Node:
        end = next(at for at, part in enumerate(parts) if part.type == ")")
        return Node("item", [self.sequence(parts[end:])], self.words_in(*parts[:end]), [parts[-1].type])
