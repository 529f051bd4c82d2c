"""Fails if some source files of a crate import each other in a circle.

A name is traced through re-exports to the file that defines it, so a `mod.rs` that only
re-exports depends on nothing. Tests at the end of a file do not count.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^ *(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
ITEM = re.compile(
    r"^(?:pub(?:\([^)]*\))? )?(?:const |unsafe )*"
    r"(?:fn|struct|enum|trait|type|static|const|macro_rules!) (\w+)",
    re.MULTILINE,
)
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def expand(tree: str) -> Iterator[str]:
    """The paths of a `use` tree: `a::{b, c}` gives `a::b` and `a::c`."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        leaves = [group[1] + leaf for leaf in group[2].split(",") if leaf]
        tree = tree[: group.start()] + ",".join(leaves) + tree[group.end() :]
    yield from tree.split(",")


class Crate:
    def __init__(self, root: Path) -> None:
        self.files: dict[Module, Path] = {}
        self.code: dict[Module, str] = {}
        for path in sorted(root.rglob("*.rs")):
            module = path.relative_to(root).with_suffix("").parts
            if module[-1] in ("mod", "lib"):
                module = module[:-1]
            code = re.split(
                r"^#\[(?:test\]|cfg\(test\)\]\nmod \w+ \{)", path.read_text(), flags=re.M
            )[0]
            if module[-1:] != ("tests",):
                self.files[module] = path
                self.code[module] = re.sub(r"//.*", "", code)

    def resolve(self, module: Module, path: str) -> Module | None:
        """The module that defines what `path` names in `module`, if it is in this crate."""
        for index, name in enumerate(path.split("::")):
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.code:
                module = (*module, name)
            elif name == "*" or name in ITEM.findall(self.code[module]):
                return module
            elif name != "self":
                return self.follow(module, name) if index > 0 else None
        return module

    def follow(self, module: Module, name: str) -> Module | None:
        for _, tree in USE.findall(self.code[module]):
            for path in expand(tree):
                if path.endswith(f"::{name}"):
                    return self.resolve(module, path)
        return None

    def imports(self, module: Module) -> set[Module]:
        body = USE.sub("", self.code[module])
        paths = PATH.findall(body)
        words = set(re.findall(r"\w+", body))
        for is_public, tree in USE.findall(self.code[module]):
            paths += [p for p in expand(tree) if not is_public or p.split("::")[-1] in words]
        found = (self.resolve(module, path) for path in paths)
        return {other for other in found if other is not None and other != module}


def main() -> int:
    circles = 0
    for root in sys.argv[1:]:
        crate = Crate(Path(root))
        graph = {module: crate.imports(module) for module in crate.code}
        while True:
            try:
                TopologicalSorter(graph).prepare()
                break
            except CycleError as error:
                circle = error.args[1][::-1]
                print(" -> ".join(str(crate.files[module]) for module in circle))
                graph[circle[0]].remove(circle[1])
                circles += 1
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
