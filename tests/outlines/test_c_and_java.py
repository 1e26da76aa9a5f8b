"""The definitions and calls that are found in Java, C and C++."""

import pytest

from cortexfs.outlines.parse import mentions, parse

JAVA = """package a;
import java.util.List;
/** A box. */
public class Box<T> extends Base {
    private int width = 1, height;
    Box() { grow(); }
    @Override
    public List<T> items(int limit) throws E { return new ArrayList<T>(); }
    enum Kind { SMALL, LARGE; int size() { return 1; } }
    record Pair(int a, int b) {}
}"""
C = """#include <stdio.h>
#define MAX(a, b) ((a) > (b) ? (a) : (b))
typedef struct { int x; void (*hook)(int); } point;
enum color { RED, BLUE = 2 };
static int count = 0;
#ifdef FAST
char *name(point *p) { return lookup(p); }
#else
char *name(point *p);
#endif
"""
CPP = """namespace app {
template <typename T> class Box : public Base {
 public:
  Box() : size_(0) {}
  ~Box();
  T& operator[](int i);
 private:
  int size_ = 0;
};
using Id = int;
template <typename T> const T& Box<T>::get(int i) const { return util::at(i); }
}"""


@pytest.mark.parametrize(
    ("language", "code", "functions", "others", "called"),
    [
        (
            *("java", JAVA, "Box.Box Box.items Box.Kind.size"),
            "Box Box.width Box.height Box.Kind Box.Kind.SMALL Box.Kind.LARGE Box.Pair",
            "grow ArrayList",
        ),
        (
            *("c", C, "MAX name name"),
            "point point.x point.hook color color.RED color.BLUE count",
            "lookup",
        ),
        (
            *("cpp", CPP, "app.Box.Box app.Box.~Box app.Box.operator[] app.Box.get"),
            "app app.Box app.Box.size_ app.Id",
            "at",
        ),
    ],
)
def test_every_definition_and_call_is_found(language, code, functions, others, called):
    source = parse(code, language)
    assert not source.errors
    assert [d.symbol for d in source.definitions if d.kind == "function"] == functions.split()
    assert [d.symbol for d in source.definitions if d.kind != "function"] == others.split()
    assert [m.name for m in mentions(code, language) if m.is_call] == called.split()


def test_a_signature_leaves_out_the_body_and_the_lines_include_the_comment():
    box, *_, get = parse(CPP, "cpp").definitions[1:]
    assert box.signature == "template <typename T> class Box : public Base"
    assert get.signature == "template <typename T> const T& Box<T>::get(int i) const"
    first = parse(JAVA, "java").definitions[0]
    assert (first.lead, first.first, first.last, first.doc) == (3, 4, 11, "A box.")
