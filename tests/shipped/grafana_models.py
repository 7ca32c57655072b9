"""Loads {"dashboard": ..., "alerts": ...} from standard input into Grafana's models.

The models drop unknown keys and take any value, so loading alone proves little. This
also checks that nothing was dropped, and that each value has its field's type.
"""

import enum
import json
import sys
import types
import typing
from collections.abc import Iterator

from grafana_foundation_sdk.cog import plugins, runtime
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import alerting, dashboard

# A provisioning file has these two keys, which the HTTP API's model holds as annotations.
FILE_ONLY = ("dashboardUid", "panelId")


def dropped(given: object, kept: object, path: str) -> Iterator[str]:
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            yield from dropped(value, kept.get(key), f"{path}.{key}")
    elif isinstance(given, list) and isinstance(kept, list) and len(given) == len(kept):
        for index, value in enumerate(given):
            yield from dropped(value, kept[index], f"{path}[{index}]")
    elif given != kept:
        yield f"{path}: the model does not keep {given!r}"


def fits(value: object, hint: object) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(v, arguments[0]) for v in value)
    if isinstance(hint, enum.EnumType):
        return value in list(hint)
    if hint is float:
        return isinstance(value, int | float)
    kind = origin or hint
    return isinstance(kind, type) and isinstance(value, kind)


def mistyped(model: object, path: str) -> Iterator[str]:
    if isinstance(model, list):
        for index, item in enumerate(model):
            yield from mistyped(item, f"{path}[{index}]")
    elif isinstance(model, runtime.UnknownDataquery):
        yield f"{path}: a query of no known kind"
    elif isinstance(model, dashboard.Panel) and isinstance(model.options, dict):
        yield f"{path}: no such panel type: {model.type_val}"
    elif hasattr(model, "to_json"):
        for name, hint in typing.get_type_hints(type(model)).items():
            value = getattr(model, name)
            if not fits(value, hint):
                yield f"{path}.{name}: {value!r} is not {hint}"
            yield from mistyped(value, f"{path}.{name}")


def faults(given: object, model: object, path: str) -> Iterator[str]:
    yield from dropped(given, json.loads(JSONEncoder().encode(model)), path)
    yield from mistyped(model, path)


def main() -> None:
    plugins.register_default_plugins()
    files = json.load(sys.stdin)
    board = files["dashboard"]
    found = list(faults(board, dashboard.Dashboard.from_json(board), "dashboard"))
    for group in files["alerts"]["groups"]:
        for entry in group["rules"]:
            rule = {key: entry[key] for key in entry if key not in FILE_ONLY}
            found += faults(rule, alerting.Rule.from_json(rule), rule["title"])
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
