// Logs the error of the scenario named by the first argument. With a second argument, the error is uncaught.
function loadCart() {
  return undefined.items;
}
function open(name) {
  return {
    [Symbol.dispose]() {
      throw new RangeError(`${name} is already closed`, { cause: new URIError("reset") });
    },
  };
}
function withoutResource() {
  loadCart();
}
function oneResource() {
  using connection = open("connection");
  loadCart();
}
function twoResources() {
  using connection = open("connection");
  using file = open("file");
  loadCart();
}
function wrapped() {
  try {
    oneResource();
  } catch (cause) {
    throw new Error("checkout failed", { cause });
  }
}
function thrownString() {
  using connection = open("connection");
  throw "no cart";
}

const scenario = { withoutResource, oneResource, twoResources, wrapped, thrownString }[process.argv[2]];
if (process.argv[3]) scenario();
try {
  scenario();
} catch (error) {
  console.error(error);
}
