"""The numbered forms that records point to, and withdrawing answers by pointing them to another."""

from collections.abc import Sequence, Set

from msgspec import json, structs

from pipeline.store.answers import RETRACTED, Form
from pipeline.store.dialects.base import Connection, Damaged


def read_forms(db: Connection, *, after: int = 0) -> dict[int, Form]:
    rows = db.query("SELECT id, form FROM forms WHERE id > :after ORDER BY id", after=after)
    forms = {number: json.decode(text, type=Form) for number, text in rows}
    for number, form in forms.items():
        if not all(field.width >= 0 and 0 <= field.share <= 1.001 for field in form.fields):
            raise Damaged(f"form {number} is impossible")
    return forms


def number_form(db: Connection, form: Form) -> int:
    """Forms are numbered under one lock, so a reader that has seen one has seen all those before it."""
    text = json.encode(form).decode()
    with db.transaction():
        number: int | None = db.value("SELECT id FROM forms WHERE form = :form", form=text)
        if number is None:
            number = int(db.value("SELECT coalesce(max(id), 0) + 1 FROM forms"))
            db.execute("INSERT INTO forms VALUES (:number, :form)", number=number, form=text)
    return number


def retract(db: Connection, runs: Sequence[int], questions: Set[str], layout: str) -> None:
    """Withdraw what these runs bought for these questions in this layout. The records' other answers stay."""
    remainders: dict[int, int | None] = {}
    for number, form in read_forms(db).items():
        if form.layout == layout and any(field.question in questions for field in form.fields):
            remainder = _without(form, questions)
            remainders[number] = number_form(db, remainder) if remainder.answer_count else None
    bought = f"form = :form AND run IN ({', '.join(map(str, runs))})"
    with db.transaction():
        for number, kept in remainders.items():
            if kept is None:
                db.execute(f"DELETE FROM answers WHERE {bought}", form=number)
                continue
            in_the_way = f"form = :kept AND state IN (SELECT state FROM answers WHERE {bought})"
            db.execute(f"DELETE FROM answers WHERE {in_the_way}", form=number, kept=kept)
            db.execute(f"UPDATE answers SET form = :kept WHERE {bought}", form=number, kept=kept)


def _without(form: Form, questions: Set[str]) -> Form:
    fields = (structs.replace(each, question=RETRACTED) if each.question in questions else each for each in form.fields)
    return structs.replace(form, fields=tuple(fields))
