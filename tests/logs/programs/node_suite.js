// One test for each outcome that `node --test` reports. The names that start with "ok" do not fail the run.
const { test, describe, it } = require("node:test");
const assert = require("node:assert");

function loadCart() {
  return null.items;
}

test("ok: shows an error when the payment failed", () => {});
test("ok: known bug", { expectFailure: true }, () => assert.equal(1, 2));
test("ok: todo", { todo: true }, () => loadCart());
test("ok: todo with a reason", { todo: "needs the API" }, () => assert.equal(3, 4));
test("ok: skipped", { skip: "fails with an error" }, () => {});
test("unexpected pass", { expectFailure: true }, () => {});
test("slow", { timeout: 5 }, () => new Promise((resolve) => setTimeout(resolve, 200)));
describe("cart", () => {
  it("totals", () => assert.deepStrictEqual({ total: 1 }, { total: 2 }));
  it("taxes", () => assert.deepStrictEqual({ tax: 1 }, { tax: 2 }));
  it("loads", () => loadCart());
  it("reloads", () => loadCart());
});
