"""Declaration of a tool: a typed function with one flat set of validated arguments."""

import functools
import inspect
import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model

from tissue_core.errors import TissueError
from tissue_core.names import format_suggestion
from tissue_core.work import Work

from .errors import translate_os_errors, translate_validation_errors
from .schema import build_input_schema
from .workspace import Workspace

_VALIDATION_CONFIG = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=())


class Result(BaseModel):
    """The fields that every tool's result has. `pictures` are the paths of PNG files."""

    notes: list[str] = []
    pictures: list[str] = []
    next_step: str = ""

    @property
    def complete(self) -> bool:
        """Whether all requested work succeeded. If not, the command line exits with status 1."""
        return True

    def to_json_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, with those of the subclass before the common ones."""
        values = self.model_dump(mode="json")
        common_values = {name: values.pop(name) for name in Result.model_fields}
        return values | common_values


class Tool[**P, R: Result]:
    """A function with the validation and schema that MCP and the command line need.

    Python callers use the function's signature. MCP and the command line use flat arguments: an option
    group, which is a parameter whose default is a pydantic model, is replaced by that model's fields.

    Parameters
    ----------
    function : callable
        Takes a `Workspace`, then the tool's parameters, and optionally `work`. Its docstring is the
        tool's description.
    title : str
        The name that hosts display.
    read_only : bool
        Whether the tool writes no file.

    Attributes
    ----------
    result_model : type of Result
        The function's return type.
    arguments_model : type of BaseModel
        The flat arguments.
    positional_names : list of str
        The parameters that are not keyword-only.
    """

    def __init__(self, function: Callable[P, R], title: str, read_only: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.title, self.read_only = function, title, read_only
        self.name = function.__name__
        self.description = " ".join(inspect.cleandoc(function.__doc__ or "").split())
        self._signature = inspect.signature(function)
        parameters = list(self._signature.parameters.values())
        self.result_model: type[R] = self._signature.return_annotation
        self.positional_names = [
            parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY
        ]
        self._option_groups: dict[str, type[BaseModel]] = {}
        fields: dict[str, Any] = {}
        for parameter in parameters[1:]:  # the first is the workspace
            annotation = parameter.annotation
            if isinstance(parameter.default, BaseModel):
                self._option_groups[parameter.name] = annotation
                fields |= {name: (field.annotation, field) for name, field in annotation.model_fields.items()}
            elif annotation is not Work:
                is_required = parameter.default is parameter.empty
                fields[parameter.name] = (annotation, ... if is_required else parameter.default)
        self.arguments_model: type[BaseModel] = create_model(
            self.name, __config__=_VALIDATION_CONFIG, **fields
        )

    @property
    def shared_options(self) -> dict[str, type[BaseModel]]:
        """The option group of each flat argument that comes from one."""
        return {name: group for group in self._option_groups.values() for name in group.model_fields}

    @functools.cached_property
    def input_schema(self) -> dict[str, Any]:
        """The JSON schema of the flat arguments."""
        return build_input_schema(self.arguments_model) | {"additionalProperties": False}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Validate the arguments and call the function. Option groups have validated themselves."""
        bound = self._signature.bind(*args, **kwargs)
        flat_names = self.arguments_model.model_fields
        ungrouped = {name: value for name, value in bound.arguments.items() if name in flat_names}
        bound.arguments.update(self._validate_arguments(ungrouped))
        with translate_os_errors():
            return self.function(*bound.args, **bound.kwargs)

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Validate flat arguments, and convert them to keyword arguments of the function.

        Parameters
        ----------
        arguments : mapping
            As a host or the command line sends them. None and "" count as omitted, because some agents
            send every argument and leave the unused ones blank.

        Returns
        -------
        dict
            The keyword arguments for `run`, with option groups assembled.
        """
        properties = self.input_schema["properties"]
        for name in arguments:
            if name not in properties:
                raise TissueError(
                    f"{self.name} has no argument {name!r}. {format_suggestion(name, properties)}"
                )
        decoded = {
            name: _decode_argument(name, value, properties[name]["type"])
            for name, value in arguments.items()
            if value not in (None, "")
        }
        values = self._validate_arguments(decoded)
        for name, group in self._option_groups.items():
            with translate_validation_errors(group):
                values[name] = group(**{key: values[key] for key in group.model_fields if key in values})
        return {name: value for name, value in values.items() if name in self._signature.parameters}

    def run(self, workspace: Workspace, keywords: Mapping[str, Any], work: Work) -> R:
        """Call the tool with the `keywords` that `parse` returned, and with `work` if it takes that."""
        call: Callable[..., R] = self
        return call(workspace, **keywords, **({"work": work} if "work" in self._signature.parameters else {}))

    def _validate_arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` converted to their declared types, without adding defaults."""
        with translate_validation_errors(self.arguments_model):
            validated = self.arguments_model.model_validate(values)
        return {name: getattr(validated, name) for name in values}


def define_tool[**P, R: Result](
    title: str, *, read_only: bool = False
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Return a decorator that turns a function into a `Tool` with this `title` and `read_only` flag."""
    return lambda function: Tool(function, title, read_only)


def _decode_argument(name: str, value: object, json_type: str) -> object:
    """Parse a list or object that a host sent as JSON text, and reject a misplaced boolean."""
    if isinstance(value, bool) and json_type != "boolean":  # pydantic would convert it to 0 or 1
        raise TissueError(
            f"{name}: true or false has no meaning here. Received {json.dumps(value)}; give a value of type "
            f"{json_type}."
        )
    if isinstance(value, str) and json_type in ("array", "object"):
        try:
            return json.loads(value)
        except ValueError:
            raise TissueError(
                f"{name}: the text {reprlib.repr(value)} is not JSON. Give a JSON {json_type}."
            ) from None
    return value
