"""Tests assertion detection across languages and test frameworks."""

import pytest

from triage.fix.source_file import SourceFile


@pytest.mark.parametrize(
    ("path", "code", "expected"),
    [
        ("a.py", "assert total([]) == 0", True),
        ("a.py", "with pytest.raises(ValueError):\n    total(None)", True),
        ("a.py", "client.get.assert_called_once()", True),
        ("a.py", "total([])  # assert later\nassert True\nself.assertEqual(1, 1)", False),
        ("a.ts", "expect(total([] as number[])).toBe(0);", True),
        ("a.js", "await request(app).get('/').expect(200);", True),
        ("a.js", "total([]).should.be.ok;", True),
        ("a.js", "t.same(total([]), 0);", True),
        ("a.js", "expect.assertions(0); total([]); expect(true).toBe(true); t.end();", False),
        ("a.go", 'package a\nfunc TestA(t *testing.T) { if Total(nil) != 0 { t.Errorf("wrong") } }', True),
        ("a.go", "package a\nfunc TestA(t *testing.T) { checkTotal(t, nil, 0) }", True),
        ("a.go", "package a\nfunc TestA(t *testing.T) { t.Parallel(); t.Log(Total(nil)) }", False),
        ("a.rb", "it('is 0') { expect(total([])).to eq(0) }", True),
        ("a.rb", "def test_a\n  assert_equal 0, total([])\nend", True),
        ("a.rb", "def test_a\n  total([])\nend", False),
        ("a.rs", "#[test] fn a() { assert_eq!(total(&[]), 0); }", True),
        ("A.java", "class A { @Test void a() { assertEquals(0, Cart.total(List.of())); } }", True),
        ("A.java", "class A { @Test void a() { Cart.total(List.of()); } }", False),
        ("A.kt", "class A { @Test fun a() { assertEquals(0, total(listOf())) } }", True),
        ("A.cs", "class A { void B() { Assert.Equal(0, Cart.Total(items)); } }", True),
        ("a.php", "<?php function testA() { $this->assertSame(0, total([])); }", True),
    ],
)
def test_detects_assertions(path, code, expected):
    assert bool(SourceFile(path, code).list_assertions()) == expected
