language: java
run: [sh, run.sh, com.example.warehouse.Traffic]
files:
  README.md: |
    # Warehouse

    Stock, orders and shipments. Run a test with `sh run.sh com.example.warehouse.ParcelTest`.
  run.sh: |
    set -e
    classes=$(mktemp -d)
    trap 'rm -rf "$classes"' EXIT
    javac -J-XX:TieredStopAtLevel=1 -g -d "$classes" $(find src -name '*.java')
    java -ea -XX:-OmitStackTraceInFastThrow -cp "$classes:src/main/resources" "$@"
  src/main/resources/warehouse.properties: |
    parcel.max.grams=20000
    reorder.level=15
    reorder.batch=200
    label.width=24
    carrier.default=post
  src/main/java/com/example/warehouse/util/Settings.java: |
    package com.example.warehouse.util;

    import java.io.IOException;
    import java.io.UncheckedIOException;
    import java.util.Properties;

    public final class Settings {
        private static final Properties VALUES = new Properties();

        static {
            try (var stream = Settings.class.getResourceAsStream("/warehouse.properties")) {
                VALUES.load(stream);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        public static String text(String key) {
            return VALUES.getProperty(key);
        }

        public static int number(String key) {
            return Integer.parseInt(text(key));
        }
    }
  src/main/java/com/example/warehouse/util/Log.java: |
    package com.example.warehouse.util;

    import java.time.Instant;
    import java.time.temporal.ChronoUnit;

    public final class Log {
        public static long hoursBehind;

        public static void debug(String message) {}

        public static void info(String message) {
            write("INFO", message);
        }

        public static void error(String message) {
            write("ERROR", message);
        }

        public static void error(String message, Throwable cause) {
            write("ERROR", message);
            cause.printStackTrace(System.out);
        }

        private static void write(String level, String message) {
            Instant time = Instant.now().minus(hoursBehind, ChronoUnit.HOURS).truncatedTo(ChronoUnit.MILLIS);
            System.out.println(time + " " + level + " [main] warehouse - " + message);
        }
    }
  src/main/java/com/example/warehouse/stock/Item.java: |
    package com.example.warehouse.stock;

    public record Item(String sku, String name, int grams, String shelf, boolean fragile) {
        public String aisle() {
            return shelf.split("-")[0];
        }

        public int bay() {
            return Integer.parseInt(shelf.split("-")[1]);
        }
    }
  src/main/java/com/example/warehouse/stock/Catalog.java: |
    package com.example.warehouse.stock;

    import java.util.HashMap;
    import java.util.Locale;
    import java.util.Map;

    public class Catalog {
        private final Map<String, Item> items = new HashMap<>();

        public Catalog() {
            register(new Item("BOLT", "Box of bolts", 900, "A-1", false));
            register(new Item("LAMP", "Desk lamp with a weighted brass base", 2400, "B-4", true));
            register(new Item("ROPE", "Rope", 3100, "C-2", false));
            register(new Item("VASE", "Glass vase", 1200, "B-7", true));
        }

        private void register(Item item) {
            items.put(item.sku(), item);
        }

        public Item lookup(String sku) {
            return items.get(sku.toUpperCase(Locale.ROOT));
        }

        public Iterable<Item> everything() {
            return items.values();
        }
    }
  src/main/java/com/example/warehouse/stock/Inventory.java: |
    package com.example.warehouse.stock;

    import com.example.warehouse.util.Log;
    import com.example.warehouse.util.Settings;
    import java.util.HashMap;
    import java.util.Map;

    public class Inventory {
        private final Map<String, Integer> onHand = new HashMap<>();

        public int available(Item item) {
            return onHand.getOrDefault(item.sku(), 0);
        }

        public void receive(Item item, int quantity) {
            onHand.merge(item.sku(), quantity, Integer::sum);
        }

        public void take(Item item, int quantity) {
            if (needsReorder(item, quantity)) {
                receive(item, Settings.number("reorder.batch"));
            }
            int left = available(item) - quantity;
            if (left < 0) {
                Log.error("Stock of " + item.sku() + " went negative: " + left);
            }
            onHand.put(item.sku(), Math.max(left, 0));
        }

        private boolean needsReorder(Item item, int quantity) {
            return available(item) - quantity < Settings.number("reorder.level");
        }
    }
  src/main/java/com/example/warehouse/orders/Order.java: |
    package com.example.warehouse.orders;

    import com.example.warehouse.stock.Item;
    import java.util.List;

    public class Order {
        public enum Status { NEW, PICKED, SHIPPED, CANCELLED }

        public record Line(Item item, int quantity) {}

        public final int id;
        public final String postcode;
        public final List<Line> lines;
        private Status status = Status.NEW;

        public Order(int id, String postcode, List<Line> lines) {
            this.id = id;
            this.postcode = postcode;
            this.lines = lines;
        }

        public Status status() {
            return status;
        }

        public void advance(Status from, Status to) {
            if (status != from) {
                throw new IllegalStateException("Order " + id + " is " + status + ", expected " + from);
            }
            status = to;
        }

        public int totalGrams() {
            return lines.stream().mapToInt(line -> line.item().grams() * line.quantity()).sum();
        }
    }
  src/main/java/com/example/warehouse/orders/Parser.java: |
    package com.example.warehouse.orders;

    import com.example.warehouse.stock.Catalog;
    import java.util.ArrayList;
    import java.util.List;

    public class Parser {
        private final Catalog catalog;
        private int nextId = 1;

        public Parser(Catalog catalog) {
            this.catalog = catalog;
        }

        public Order parse(String postcode, String text) {
            return new Order(nextId++, postcode.strip(), readLines(text));
        }

        private List<Order.Line> readLines(String text) {
            List<Order.Line> lines = new ArrayList<>();
            for (String entry : text.split(",")) {
                String[] parts = entry.split(":");
                int quantity = parts.length > 1 ? Integer.parseInt(parts[1].strip()) : 1;
                lines.add(new Order.Line(catalog.lookup(parts[0].strip()), quantity));
            }
            return lines;
        }
    }
  src/main/java/com/example/warehouse/orders/Picker.java: |
    package com.example.warehouse.orders;

    import com.example.warehouse.stock.Inventory;
    import java.util.Comparator;

    public class Picker {
        private final Inventory inventory;

        public Picker(Inventory inventory) {
            this.inventory = inventory;
        }

        public void pick(Order order) {
            order.lines.removeIf(line -> line.quantity() == 0);
            order.lines.sort(walkingOrder());
            for (Order.Line line : order.lines) {
                inventory.take(line.item(), line.quantity());
            }
            order.advance(Order.Status.NEW, Order.Status.PICKED);
        }

        private Comparator<Order.Line> walkingOrder() {
            Comparator<Order.Line> byAisle = Comparator.comparing(line -> line.item().aisle());
            return byAisle.thenComparingInt(line -> line.item().bay());
        }
    }
  src/main/java/com/example/warehouse/shipping/Parser.java: |
    package com.example.warehouse.shipping;

    public final class Parser {
        public static String district(String postcode) {
            int space = postcode.indexOf(' ');
            return space < 0 ? postcode : postcode.substring(0, space);
        }

        public static boolean isIsland(String postcode) {
            return district(postcode).startsWith("ZE") || district(postcode).startsWith("HS");
        }
    }
  src/main/java/com/example/warehouse/shipping/Carriers.java: |
    package com.example.warehouse.shipping;

    import com.example.warehouse.orders.Order;
    import com.example.warehouse.util.Settings;
    import java.util.Map;

    public final class Carriers {
        private static final Map<String, Integer> PENCE_PER_PARCEL = Map.of(
            "post", 420,
            "courier", 890,
            "ferry", 1500);

        public static String choose(Order order) {
            if (Parser.isIsland(order.postcode)) {
                return "ferry";
            }
            boolean fragile = order.lines.stream().anyMatch(line -> line.item().fragile());
            return fragile ? "courier" : Settings.text("carrier.default");
        }

        public static int price(String carrier, int parcels) {
            return PENCE_PER_PARCEL.get(carrier) * parcels;
        }
    }
  src/main/java/com/example/warehouse/shipping/Shipper.java: |
    package com.example.warehouse.shipping;

    import com.example.warehouse.orders.Order;
    import com.example.warehouse.util.Log;
    import com.example.warehouse.util.Settings;

    public class Shipper {
        public static int parcelsFor(int grams) {
            int limit = Settings.number("parcel.max.grams");
            return Math.max(1, (grams + limit - 1) / limit);
        }

        public String ship(Order order) {
            int parcels = parcelsFor(order.totalGrams());
            int gramsEach = order.totalGrams() / parcels;
            if (gramsEach > 20000) {
                Log.error(String.format("Carrier refused order %d: parcel of %d g is overweight", order.id, gramsEach));
                return "refused";
            }
            String carrier = Carriers.choose(order);
            int pence = Carriers.price(carrier, parcels);
            order.advance(Order.Status.PICKED, Order.Status.SHIPPED);
            return label(order) + " by " + carrier + " for " + pence;
        }

        private String label(Order order) {
            String contents = order.lines.isEmpty() ? "empty" : order.lines.get(0).item().name();
            int width = Math.min(contents.length(), Settings.number("label.width"));
            return Parser.district(order.postcode) + " " + contents.substring(0, width);
        }
    }
  src/main/java/com/example/warehouse/Api.java: |
    package com.example.warehouse;

    import com.example.warehouse.orders.Order;
    import com.example.warehouse.orders.Parser;
    import com.example.warehouse.orders.Picker;
    import com.example.warehouse.shipping.Shipper;
    import com.example.warehouse.stock.Catalog;
    import com.example.warehouse.stock.Inventory;
    import com.example.warehouse.util.Log;

    public class Api {
        private final Catalog catalog = new Catalog();
        private final Inventory inventory = new Inventory();
        private final Parser parser = new Parser(catalog);
        private final Picker picker = new Picker(inventory);
        private final Shipper shipper = new Shipper();

        public void submit(String postcode, String text) {
            try {
                Log.info("Shipped " + fulfil(postcode, text));
            } catch (RuntimeException e) {
                Log.error("Request failed", e);
            }
        }

        private String fulfil(String postcode, String text) {
            Order order = parser.parse(postcode, text);
            picker.pick(order);
            return shipper.ship(order);
        }
    }
  src/test/java/com/example/warehouse/ParcelTest.java: |
    package com.example.warehouse;

    import com.example.warehouse.shipping.Shipper;

    public class ParcelTest {
        public static void main(String[] args) {
            assert Shipper.parcelsFor(500) == 1;
        }
    }
  src/main/java/com/example/warehouse/Traffic.java: |
    package com.example.warehouse;

    import java.util.Random;

    public class Traffic {
        public static void main(String[] args) {
            com.example.warehouse.util.Log.hoursBehind = 4;
            String[] places = {"N1 9GU", "ZE1 0AA", "LS2 7UE", "M11AE"};
            String[] baskets = {"BOLT:2", "lamp", "ROPE:9,BOLT: 40", "VASE:1,LAMP:2", "ROPE:0", "BOLT:0,ROPE:1,VASE:3"};
            Random dice = new Random(7);
            Api api = new Api();
            for (int n = 0; n < 120; n++) {
                api.submit(places[dice.nextInt(places.length)], baskets[dice.nextInt(baskets.length)]);
            }
        }
    }
unrelated:
  - subject: Stock tape
    edit:
      src/main/java/com/example/warehouse/stock/Catalog.java: |
        =    public Catalog() {
        +        register(new Item("TAPE", "Packing tape", 150, "A-3", false));
  - subject: Reorder in larger batches
    edit:
      src/main/resources/warehouse.properties: |
        -reorder.batch=200
        +reorder.batch=250
  - subject: Follow the courier's new price
    edit:
      src/main/java/com/example/warehouse/shipping/Carriers.java: |
        -        "courier", 890,
        +        "courier", 940,
  - subject: Trace shipments
    edit:
      src/main/java/com/example/warehouse/shipping/Shipper.java: |
        =    public String ship(Order order) {
        +        Log.debug("Shipping order " + order.id);
  - subject: Treat Orkney as an island
    edit:
      src/main/java/com/example/warehouse/shipping/Parser.java: |
        =    public static boolean isIsland(String postcode) {
        +        if (district(postcode).equals("KW15")) {
        +            return true;
        +        }
  - subject: Count the units in an order
    edit:
      src/main/java/com/example/warehouse/orders/Order.java: |
        +    public int units() {
        +        return lines.stream().mapToInt(Line::quantity).sum();
        +    }
        +
        =    public Status status() {
  - subject: Document the picker
    edit:
      src/main/java/com/example/warehouse/orders/Picker.java: |
        +/**
        + * Takes an order's items off the shelves.
        + * Lines are sorted so that each aisle is walked once.
        + */
        =public class Picker {
  - subject: Upper-case postcodes
    edit:
      src/main/java/com/example/warehouse/orders/Parser.java: |
        -        return new Order(nextId++, postcode.strip(), readLines(text));
        +        return new Order(nextId++, postcode.strip().toUpperCase(), readLines(text));
  - subject: Report the stock of an item
    edit:
      src/main/java/com/example/warehouse/Api.java: |
        +    public int stockOf(String sku) {
        +        return inventory.available(catalog.lookup(sku));
        +    }
        +
        =    public void submit(String postcode, String text) {
  - subject: Trace deliveries of stock
    edit:
      src/main/java/com/example/warehouse/stock/Inventory.java: |
        =    public void receive(Item item, int quantity) {
        +        Log.debug("Received " + quantity + " of " + item.sku());
  - subject: Let system properties override settings
    edit:
      src/main/java/com/example/warehouse/util/Settings.java: |
        -        return VALUES.getProperty(key);
        +        return System.getProperty(key, VALUES.getProperty(key));
  - subject: Show the unit in shipping results
    edit:
      src/main/java/com/example/warehouse/shipping/Shipper.java: |
        -        return label(order) + " by " + carrier + " for " + pence;
        +        return label(order) + " by " + carrier + " for " + pence + "p";
  - subject: Tell heavy items apart
    edit:
      src/main/java/com/example/warehouse/stock/Item.java: |
        +    public boolean heavy() {
        +        return grams > 10000;
        +    }
        +
        =    public String aisle() {
  - subject: Test a parcel at the limit
    edit:
      src/test/java/com/example/warehouse/ParcelTest.java: |
        =        assert Shipper.parcelsFor(500) == 1;
        +        assert Shipper.parcelsFor(20000) == 1;
  - subject: Say where the settings are
    edit:
      README.md: |
        =Stock, orders and shipments. Run a test with `sh run.sh com.example.warehouse.ParcelTest`.
        +Settings are in `warehouse.properties`.
