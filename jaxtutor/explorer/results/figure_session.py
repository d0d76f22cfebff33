"""Holds the state of one picture: what it draws, and which part the user has chosen."""

from typing import Any

from jaxtutor.corpus.found_examples import TopExamples
from jaxtutor.explorer.edit.edits import source_code
from jaxtutor.explorer.results.examples import examples_figure, unit_names
from jaxtutor.explorer.results.grids import FigureMaker, FigureView, can_draw
from jaxtutor.explorer.results.protocol import ChoiceData, FigureData
from jaxtutor.explorer.session import _is_tokenizer as is_tokenizer
from jaxtutor.surgery.results.origin import EXAMPLE, HEAD, Tool
from jaxtutor.surgery.results.result import ToolResult
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.walk import type_name


class FigureSession:
    """Holds a picture that needs no kernel to change, such as a coloured text. It needs no widget.

    Attributes:
        tree: What the user asked to see.
        figure: The picture.
        choices: The drop-down lists that choose which part is drawn.
        reader: For attention, the index of the head and the position of the token that reads.
    """

    def __init__(self, tree: Any, figure: FigureData) -> None:
        self.tree = tree
        self.figure = figure
        self.choices: list[ChoiceData] = []
        self.reader = (0, len(figure["tokens"]) - 1 if figure["kind"] == "attention" else 0)

    @property
    def model(self) -> Any:
        """The model that the picture is about, if it is known and still in memory."""
        return None

    def choose(self, name: str, index: int) -> None:
        """Takes a choice that the user made. One that does not exist is ignored."""
        if self.figure["kind"] != "attention":
            return
        head, query = self.reader
        if name == "head" and 0 <= index < len(self.figure["heads"]):
            self.reader = (index, query)
        elif name == "query" and 0 <= index < len(self.figure["tokens"]):
            self.reader = (head, index)


class GridSession(FigureSession):
    """Holds the grids of a result, and draws them again when the user chooses another part."""

    def __init__(self, tree: Any, result: ToolResult, tokenizer: Any) -> None:
        self._result = result
        self._tokenizer = tokenizer
        self._view = FigureView()
        self._maker = FigureMaker(result, tokenizer, self._view)
        super().__init__(tree, self._maker.figure())
        self.choices = self._list_choices()

    @property
    def model(self) -> Any:
        """The model that the result came from, if it is known and still in memory."""
        return self._result.model

    def choose(self, name: str, index: int) -> None:
        """Takes a choice from one of the drop-down lists, and draws the picture again."""
        options = {choice["name"]: choice["options"] for choice in self.choices}
        if not any(name == known and 0 <= index < len(items) for known, items in options.items()):
            return
        if name == "example":
            self._view = FigureView(example=index)  # another example may have another length
        elif name == "position":
            self._view = self._view._replace(position=self._maker.positions[index])
        else:
            self._view = self._view._replace(page=index)
        self._maker = FigureMaker(self._result, self._tokenizer, self._view)
        self.figure = self._maker.figure()
        self.choices = self._list_choices()

    def _list_choices(self) -> list[ChoiceData]:
        maker = self._maker
        view = self._view
        examples = [str(example) for example in range(self._result.size_of(EXAMPLE))]
        choices = [
            ChoiceData(name="example", label="Example", options=examples, chosen=view.example)
        ]
        if maker.position is not None:
            names = [maker.captions.position_name(position) for position in maker.positions]
            chosen = maker.positions.index(maker.position)
            choices.append(ChoiceData(name="position", label="Token", options=names, chosen=chosen))
        if self._result.tool != Tool.ATTRIBUTION or maker.position is None:
            pages = [f"{page[0]} to {page[-1]}" for page in maker.pages]
            choices.append(
                ChoiceData(name="page", label="Positions", options=pages, chosen=view.page)
            )
        return [choice for choice in choices if len(choice["options"]) > 1]


class ExamplesSession(FigureSession):
    """Holds the top examples of some units, and draws those of the unit that the user chooses."""

    def __init__(self, top: TopExamples, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        super().__init__(top, examples_figure(top, 0, tokenizer))
        if len(top) > 1:
            self.choices = [
                ChoiceData(name="unit", label="Unit", options=unit_names(top), chosen=0)
            ]

    def choose(self, name: str, index: int) -> None:
        """Takes the unit that the user chose, and draws the picture again."""
        if name == "unit" and self.choices and 0 <= index < len(self.tree):
            self.figure = examples_figure(self.tree, index, self._tokenizer)
            self.choices[0]["chosen"] = index


class ShownFigure:
    """The base class of what `jt.show` and `jt.show_tokens` return for a picture."""

    _figure_session: FigureSession

    @property
    def tree(self) -> Any:
        """The result or the values that are drawn."""
        return self._figure_session.tree

    @property
    def code(self) -> str:
        """The source of a function `edit(model)` that changes nothing, as an explorer's starts."""
        return source_code([])


def drawable_result(value: object) -> ToolResult | None:
    """Returns the result that a value holds, or None if it is better explored as a tree.

    A mapping that no tool made counts only if it has a vector at `….heads` under every path.
    """
    if not isinstance(value, dict):
        return None
    is_from_a_tool = isinstance(value, ByPath) and value.origin is not None
    if not is_from_a_tool and not _names_only_heads(value):
        return None
    result = ToolResult.of(value)
    if result is None or not can_draw(result):
        return None
    if result.tool is None and any(entry.axes != (HEAD,) for entry in result.entries):
        return None
    return result


def _names_only_heads(mapping: dict[Any, Any]) -> bool:
    return all(isinstance(path, str) and path.endswith(".heads") for path in mapping)


def session_of_result(
    tree: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tokenizer: Any
) -> FigureSession | None:
    """Returns the session for the arguments of `jt.show`, or None if they are not a result."""
    if tokenizer is None and len(args) == 1 and is_tokenizer(args[0]):
        tokenizer = args[0]
        args = args[1:]
    if isinstance(tree, TopExamples) and not args and not kwargs:
        check_tokenizer(tokenizer)
        return ExamplesSession(tree, tokenizer)
    result = None if args or kwargs else drawable_result(tree)
    if result is None:
        return None
    check_tokenizer(tokenizer)
    return GridSession(tree, result, tokenizer)


def check_tokenizer(tokenizer: Any) -> None:
    """Raises a TypeError unless this is a tokenizer or None."""
    if tokenizer is not None and not is_tokenizer(tokenizer):
        raise TypeError(f"A tokenizer has encode and decode, which {type_name(tokenizer)} lacks.")
