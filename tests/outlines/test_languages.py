"""Each language's outline. A sample's expected rows follow its line of dashes."""

import pytest

from cortexfs.outlines.outline import render
from cortexfs.outlines.parse import parse

PYTHON = '''\
import os
LIMIT: int = 3
A, B = 1, 2
try:
    from fast import speed
except ImportError:
    def speed(a,  # The first.
              b="#"):
        def local(): ...
if os.name:
    @final
    class Outer(Base):
        """Holds things.

        And more."""
        class Inner:
            @property
            async def größe(self) -> int:
                return 1
        # After the end.
---
import os; from fast import speed
2-3 LIMIT: int; A; B
7-9 def speed(a, b="#")
11-19 @final class Outer(Base)  # Holds things.
 16-19 class Inner
  17-19 @property async def größe(self) -> int
'''
TYPESCRIPT = """\
import { a } from "./a"
/** A box. */
export interface Box<in out T> {
  <A>(a: A): Box<A>
  // The other way.
  <B>(b: B): T
}
export const make = async (n: number): Promise<void> => {
  const local = () => 1
}
namespace Deep.Er {
  export enum Colour { Red, Green }
}
@sealed
export default abstract class Shop {
  static #count = 0
  open = () => {}
  @logged
  get size(): number { return 1 }
}
export type Id = string | number
---
import { a } from "./a"
3-7 export interface Box<in out T>  # A box.
 4 <A>(a: A): Box<A>
 6 <B>(b: B): T  # The other way.
8-10 export const make = async (n: number): Promise<void> =>
11-13 namespace Deep.Er
 12 export enum Colour
  12 Red; Green
14-20 @sealed export default abstract class Shop
 16 static #count
 17 open = () =>
 18-19 get size(): number
21 export type Id = string | number
"""
TSX = """\
export const Row = memo(({ id }: Props) => (
  <li>
    <Cell id={id} />
  </li>
))
function Cell<T>(props: T) { return <td /> }
---
1-5 export const Row = memo(({ id }: Props) =>
6 function Cell<T>(props: T)
"""
JAVASCRIPT = """\
const fs = require("fs");
(function () {
  function wrapped(a) {}
})();
Shop.prototype.open = function (at) {};
module.exports = {
  data: 1,
  close() {},
};
if (fs) { function* maybe() {} }
describe("a shop", () => {
  it("opens", () => {});
});
---
const fs = require("fs")
3 function wrapped(a)
5 Shop.prototype.open = function (at)
6-9 module.exports
 8 close()
10 function* maybe()
11-13 describe("a shop")
 12 it("opens")
"""
GO = """\
package shop
import "io"
const (
	Open = iota
	Shut
)
// Shop sells.
type Shop[T any] struct {
	io.Reader
	a, b int
}
type Seller interface {
	Sell(n int) error
}
func (s *Shop[T]) Sell(n int) error {
	type local int
	return nil
}
---
package shop; import "io"
4-5 const Open; Shut
8-11 type Shop[T any] struct  # Shop sells.
 9-10 io.Reader; a int; b int
12-14 type Seller interface
 13 Sell(n int) error
15-18 func (s *Shop[T]) Sell(n int) error
"""
RUST = """\
use std::io;
/// A shop.
#[derive(Debug)]
pub struct Shop<T> { stock: T }
impl<T> Sell for Shop<T> where T: Copy {
    type Out = u8;
    fn sell(&self) -> u8 { fn local() {} 1 }
}
mod inner {
    pub const N: u8 = 1;
}
cfg_unix! {
    pub fn only_here() {}
}
macro_rules! twice { ($e:expr) => { $e; $e } }
---
use std::io
3-4 pub struct Shop<T>  # A shop.
 4 stock: T
5-8 impl<T> Sell for Shop<T> where T: Copy
 6 type Out = u8
 7 fn sell(&self) -> u8
9-11 mod inner
 10 pub const N: u8
12-14 cfg_unix!
 13 pub fn only_here()
15 macro_rules! twice
"""
MARKDOWN = """\
# Title
First words.
```sh
# no heading
```
Part
====
## Sub
---
1-5 # Title  # First words.
6-8 # Part
 8 ## Sub
"""
SAMPLES = {"python": PYTHON, "typescript": TYPESCRIPT, "tsx": TSX, "javascript": JAVASCRIPT}
SAMPLES |= {"go": GO, "rust": RUST, "markdown": MARKDOWN}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("language", SAMPLES)
def test_an_outline_has_every_definition_that_is_not_local(language, newline):
    text, expected = SAMPLES[language].split("---\n")
    outline = render(parse(text.replace("\n", newline), language), 1 << 16, docs=True)
    preface, _, rows = outline.partition("\n")
    assert rows == expected
    assert preface.startswith(f"[{len(text.splitlines())} lines; left out: ")


@pytest.mark.parametrize(
    "language,text",
    [
        ("python", "def a(): pass\ndef b():\n    f(1,\n\ndef c(): pass\n"),
        ("python", "class K:\n  def a(s): pass\n  def b(s:\n    x = [\n  def c(s): pass\n"),
        ("python", "def a(): 1\n<<<<<<< ours\nx = 1\n=======\nx = 2\n>>>>>>> theirs\ndef c(): 1\n"),
        ("typescript", "function a() {}\nfunction b() {\n  if (x {\nexport function c() {}\n"),
        ("javascript", "function a() {}\nfunction b() {\n  f([\nfunction c() {}\n"),
        ("go", "package p\nfunc a() {}\nfunc b() {\n\tif x {\nfunc c() {}\n"),
        ("rust", "fn a() {}\nfn b() {\n    let x = (1;\nfn c() {}\n"),
    ],
)
def test_a_broken_file_gives_what_surrounds_the_fault_and_says_so(language, text):
    source = parse(text, language)
    assert {"a", "c"} <= {found.name for found in source.definitions}
    assert "[syntax errors" in render(source, 1 << 16)


@pytest.mark.parametrize("language", SAMPLES)
def test_a_file_cut_anywhere_has_an_outline_within_its_lines(language):
    text = SAMPLES[language].split("---\n")[0]
    for end in range(len(text)):
        for piece in (text[:end], text[end:]):
            source = parse(piece, language)
            assert all(1 <= d.lead <= d.first <= d.last <= source.lines for d in source.definitions)


def test_nesting_deeper_than_python_can_recurse_is_no_crash():
    text = "namespace a {" * 1500 + "function f() {}" + "}" * 1500
    assert parse(text, "typescript").definitions[-1].name == "f"
    text = "x = " + "[" * 5000 + "]" * 5000 + "\n" + "(" * 2000 + "y" + ",)" * 2000 + " = 1\n"
    assert [found.name for found in parse(text, "python").definitions] == ["x", "y"]
