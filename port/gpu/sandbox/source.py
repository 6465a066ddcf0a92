"""WGSL as tokens, with the types that its declarations give. A position is that of a token."""

import re
from collections import defaultdict
from typing import NamedTuple

_TOKEN = re.compile(r"\w+|<<|\S")
_COMMENT_MARK = re.compile(r"//.*|/\*|\*/")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class Type(NamedTuple):
    name: str = ""  # empty if it is not known
    text: str = ""
    element: "Type | None" = None  # of an array, or what a pointer points to
    length: str | None = None  # of an array, as an expression; None if only the run tells


class Source:
    """Edits put text `before` or `after` a token, or add to the `appendix`."""

    def __init__(self, text: str) -> None:
        self._text = _without_comments(text)
        self._matches = list(_TOKEN.finditer(self._text))
        self.tokens = [match[0] for match in self._matches]
        self.before, self.after = defaultdict[int, str](str), defaultdict[int, str](str)
        self.appendix: list[str] = []
        self.variables: dict[str, Type] = {}
        self.in_workgroup: list[str] = []
        self.structs: dict[str, int] = {}  # the opening brace of each
        self.functions: dict[str, int] = {}  # the opening parenthesis of each
        self._aliases: dict[str, Type] = {}
        self._read_declarations()

    def edited(self) -> str:
        places = iter(range(len(self.tokens)))
        text = _TOKEN.sub(lambda token: self.before[at := next(places)] + token[0] + self.after[at], self._text)
        return "\n".join([text, *self.appendix])

    def text(self, start: int, stop: int) -> str:
        return " ".join(self._text[self._matches[start].start() : self._matches[stop - 1].end()].split())

    def find(self, start: int, stops: str, step: int = 1) -> int:
        """The first of the characters `stops` that is outside any brackets opened on the way."""
        depth, at = 0, start
        while depth or self.tokens[at] not in [*stops]:
            depth += _DEPTH.get(self.tokens[at], 0)
            at += step
        return at

    def type_at(self, start: int, local: bool = False) -> tuple[Type, int]:
        """The type that is written there, and the position after it."""
        tokens, name = self.tokens, self.tokens[start]
        if tokens[start + 1] != "<":
            return Type(name, name), start + 1
        element, at = self.type_at(start + (4 if name == "ptr" else 2), local)
        end = self.find(at, ">")
        length = self.text(at + 1, end).rstrip(", ") if name == "array" and end > at + 1 else None
        if length and not local and not length.rstrip("ui").isdigit():  # a function's own names may hide the module's
            function = f"port_length_{len(self.appendix)}()"
            self.appendix.append(f"fn {function} -> u32 {{ return u32({length}); }}")
            length = function
        return Type(name, self.text(start, end + 1), element, length), end + 1

    def resolved(self, kind: Type) -> Type:
        return self.resolved(self._aliases[kind.name]) if kind.name in self._aliases else kind

    def fields(self, opening: int) -> dict[str, Type]:
        """Each `name: type` of a struct, or of a function's parameters."""
        places = range(opening, self.find(opening + 1, ")}"))
        return {self.tokens[at - 1]: self.type_at(at + 1)[0] for at in places if self.tokens[at] == ":"}

    def declared_at(self, keyword: int) -> int:
        """Where the name is that a `var`, `let` or `const` declares."""
        return self.find(keyword, ">") + 1 if self.tokens[keyword + 1] == "<" else keyword + 1

    def _read_declarations(self) -> None:
        tokens, at = self.tokens, 0
        while at < len(tokens):
            if tokens[at] == "alias":
                self._aliases[tokens[at + 1]] = self.type_at(at + 3)[0]
            elif tokens[at] == "struct":
                self.structs[tokens[at + 1]] = at + 2
            elif tokens[at] == "fn":
                self.functions[tokens[at + 1]] = at + 2
            elif tokens[at] == "var":
                name = self.declared_at(at)
                self.variables[tokens[name]] = self.type_at(name + 2)[0] if tokens[name + 1] == ":" else Type()
                if tokens[at + 2] == "workgroup":
                    self.in_workgroup.append(tokens[name])
            at = self.find(at + 1, "}") if tokens[at] == "{" else at + 1


def _without_comments(text: str) -> str:
    """Block comments nest."""
    kept, depth, position = [], 0, 0
    while mark := _COMMENT_MARK.search(text, position):
        passed = text[position : mark.start()]
        kept.append("\n" * passed.count("\n") if depth else passed + " ")
        position = mark.start() + 2 if depth else mark.end()
        depth += (mark[0] == "/*") - (mark[0] == "*/" and depth > 0)
    return "".join([*kept, text[position:]])
