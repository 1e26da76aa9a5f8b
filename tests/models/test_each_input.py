"""How `--each` divides its input into items."""

import pytest

from cortexfs.models import each


@pytest.mark.parametrize(
    "piped,texts,are_records",
    [
        ('# export\n{"a":1}\n// more\n{"a":2}\n', ['{"a":1}', '{"a":2}'], True),
        ('# export\n["a", "b"]\n', ["a", "b"], True),
        ("# Title\nplain\n", ["# Title", "plain"], False),
        ('id,text\n1,"a\n\nb ""c"""\n2,d\n', ["id,text", '1,"a\n\nb ""c"""', "2,d"], False),
        ('1;"a\r\nb"\r\n2;c\r\n', ['1;"a\nb"', "2;c"], False),
        ('a 5" nail, bent\na 3" screw, new\n', ['a 5" nail, bent', 'a 3" screw, new'], False),
        ('"Hello, he said\nand left\n', ['"Hello, he said', "and left"], False),
    ],
)
def test_an_item_is_a_record_a_row_or_a_line(piped, texts, are_records):
    items, found = each.split(piped)
    assert ([item.text for item in items], found) == (texts, are_records)
