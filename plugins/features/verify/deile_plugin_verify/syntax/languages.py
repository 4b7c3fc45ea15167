"""What each language's tree-sitter grammar calls its functions, variables, imports and types."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import PurePosixPath

import tree_sitter

from deile_plugin_verify.syntax import stubs

CRASH_MESSAGE = "disabled by DEILE"


@dataclass(frozen=True)
class Language:
    """Each string of node types is a list separated by spaces."""

    grammar: str
    """`MODULE:FUNCTION`. It is imported when the first file in this language is parsed."""
    _: KW_ONLY
    functions: str
    variables: str
    imports: str
    scopes: str = ""
    """Classes and the like, whose names qualify the names of what is inside them."""
    types: str = ""
    """Annotations, which do not change what the code does."""
    stub: Callable[[tree_sitter.Node], str | None]
    crash: str
    """A statement that makes a function fail as soon as it is called."""
    compiled: bool = True
    """Whether a test that cannot be loaded may mean only that an edit does not compile."""
    header_has_code: bool = False
    """Whether a function's header can hold code, such as default values and decorators."""


PYTHON = Language(
    "tree_sitter_python:language",
    functions="function_definition",
    variables="assignment",
    imports="import_statement import_from_statement future_import_statement",
    scopes="class_definition",
    types="type type_parameter type_alias_statement pass_statement",
    stub=stubs.python,
    crash=f'raise RuntimeError("{CRASH_MESSAGE}")',
    compiled=False,
    header_has_code=True,
)
JAVASCRIPT = Language(
    "tree_sitter_javascript:language",
    functions="function_declaration generator_function_declaration function_expression generator_function"
    " arrow_function method_definition",
    variables="variable_declarator field_definition",
    imports="import_statement",
    scopes="class_declaration class",
    stub=stubs.javascript,
    crash=f"if (Date.now()) throw new Error('{CRASH_MESSAGE}');",
    compiled=False,
    header_has_code=True,
)
TYPESCRIPT = replace(
    JAVASCRIPT,
    grammar="tree_sitter_typescript:language_typescript",
    variables="variable_declarator public_field_definition",
    scopes="class_declaration abstract_class_declaration class internal_module",
    types="type_annotation type_parameters type_arguments type_alias_declaration interface_declaration"
    " type_predicate_annotation asserts_annotation accessibility_modifier override_modifier function_signature",
    stub=stubs.typescript,
    compiled=True,
)
TSX = replace(TYPESCRIPT, grammar="tree_sitter_typescript:language_tsx")
GO = Language(
    "tree_sitter_go:language",
    functions="function_declaration method_declaration func_literal",
    variables="const_spec var_spec",
    imports="import_spec",
    stub=stubs.go,
    crash=f'if true {{ panic("{CRASH_MESSAGE}") }};',
)
RUST = Language(
    "tree_sitter_rust:language",
    functions="function_item",
    variables="const_item static_item",
    imports="use_declaration",
    scopes="impl_item trait_item mod_item",
    stub=stubs.rust,
    crash=f'if true {{ panic!("{CRASH_MESSAGE}"); }}',
)
JAVA = Language(
    "tree_sitter_java:language",
    functions="method_declaration constructor_declaration",
    variables="variable_declarator",
    imports="import_declaration",
    scopes="class_declaration interface_declaration enum_declaration record_declaration",
    types="modifiers type_arguments",
    stub=stubs.java,
    crash=f'if (true) throw new Error("{CRASH_MESSAGE}");',
)
C = Language(
    "tree_sitter_c:language",
    functions="function_definition",
    variables="init_declarator preproc_def preproc_function_def",
    imports="preproc_include",
    types="type_qualifier",
    stub=stubs.c,
    crash="if (1) __builtin_trap();",
)
CPP = replace(C, grammar="tree_sitter_cpp:language", scopes="class_specifier struct_specifier namespace_definition")

_BY_SUFFIX = {
    suffix: language
    for suffixes, language in (
        (".py", PYTHON),
        (".js .mjs .cjs .jsx", JAVASCRIPT),
        (".ts .mts .cts", TYPESCRIPT),
        (".tsx", TSX),
        (".go", GO),
        (".rs", RUST),
        (".java", JAVA),
        (".c", C),
        (".h .cc .cpp .cxx .hh .hpp .hxx", CPP),
    )
    for suffix in suffixes.split()
}
_SOURCES_WITHOUT_A_GRAMMAR = frozenset(
    ".bash .clj .cs .dart .erl .ex .exs .groovy .hs .kt .lua .m .ml .php .pl .pm .pyx .rb .scala .sh .svelte .swift"  # noqa: SIM905
    " .vue .zig".split()
)


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(PurePosixPath(path).suffix.lower())


def is_source(path: str) -> bool:
    """Whether the file is a program's source, with or without a grammar."""
    return bool(language_of(path)) or PurePosixPath(path).suffix.lower() in _SOURCES_WITHOUT_A_GRAMMAR


@cache
def load_grammar(language: Language) -> tuple[tree_sitter.Language, tree_sitter.Query]:
    """The grammar, and a query that captures every `function`, `variable` and `import`."""
    module, _, function = language.grammar.partition(":")
    grammar = tree_sitter.Language(getattr(import_module(module), function)())
    captures = {"function": language.functions, "variable": language.variables, "import": language.imports}
    patterns = [f"({node_type}) @{name}" for name, node_types in captures.items() for node_type in node_types.split()]
    return grammar, tree_sitter.Query(grammar, "\n".join(patterns))
