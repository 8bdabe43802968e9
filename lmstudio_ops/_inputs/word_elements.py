"""Reading and making the XML elements of a Word file."""

from __future__ import annotations

from typing import Any


def new_paragraph(near: Any, text: str) -> Any:
    paragraph = near.makeelement(beside(near, "p"))
    paragraph.append(new_run(near, text))
    return paragraph


def new_run(near: Any, text: str) -> Any:
    run = near.makeelement(beside(near, "r"))
    run.append(near.makeelement(beside(near, "t")))
    run[0].text = text
    return run


def value(element: Any, attribute: str = "val") -> str | None:
    return None if element is None else element.get(beside(element, attribute))


def by_id(parent: Any, tag: str, attribute: str) -> dict[str | None, Any]:
    """The children with a tag, by one of their attributes."""
    children = () if parent is None else parent.iterfind("{*}" + tag)
    return {value(child, attribute): child for child in children}


def beside(element: Any, name: str) -> str:
    """A name in the element's namespace, of which strict files have another than the usual."""
    return f"{element.tag.rpartition('}')[0]}}}{name}"
