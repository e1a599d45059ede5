# The bugs that the bundle was tuned on. `faulty` is a line that the bug's commit added to the first file of `edit`;
# a line that it deleted counts only when the bundle shows the deletion. `kind` says where the cause is: in the top
# frame's function (top), somewhere else (away), or behind a message with no stack (silent).
- name: empty-max
  app: billing
  kind: top
  subject: Simplify the busiest endpoint
  faulty: return max(totals, key=totals.get)
  edit:
    billing/usage.py: |
      -    return max(totals, key=totals.get, default=None)
      +    return max(totals, key=totals.get)
- name: naive-time
  app: billing
  kind: away
  subject: Lean on fromisoformat
  faulty: return datetime.fromisoformat(text)
  edit:
    billing/accounts.py: |
      -    moment = datetime.fromisoformat(text)
      -    if moment.tzinfo is None:
      -        moment = moment.replace(tzinfo=timezone.utc)
      -    return moment
      +    return datetime.fromisoformat(text)
- name: float-rate
  app: billing
  kind: away
  subject: Add the Swiss rate
  faulty: 'VAT.update({"CH": 0.081, "GB": 0.2})'
  edit:
    billing/tax.py: |
      =VAT = {"DE": Decimal("0.19"), "FR": Decimal("0.20"), "GB": Decimal("0.20"), "JP": Decimal("0.10")}
      +VAT.update({"CH": 0.081, "GB": 0.2})
- name: retired-plan
  app: billing
  kind: away
  subject: Stop offering the old tier
  faulty: Plan("legacy", Decimal("49"), 5000, Decimal("0.01"), 10),
  edit:
    billing/plans.py: |
      -    Plan("legacy", Decimal("49"), 5000, Decimal("0.01"), 10),
- name: short-timeout
  app: billing
  kind: silent
  subject: Fail faster when the provider is slow
  faulty: '"gateway_timeout_ms": 500,'
  edit:
    settings.json: |
      -  "gateway_timeout_ms": 800,
      +  "gateway_timeout_ms": 500,
- name: no-members
  app: billing
  kind: away
  subject: Tidy the member split
  faulty: shares = split_evenly(invoice["total"], len(account.members))
  edit:
    billing/invoices.py: |
      -    shares = split_evenly(invoice["total"], max(1, len(account.members)))
      +    shares = split_evenly(invoice["total"], len(account.members))

- name: past-the-end
  app: bookings
  kind: top
  subject: Include the last arrival of a page
  faulty: for (let index = start; index <= end; index += 1) {
  edit:
    src/reservations.js: |
      -  for (let index = start; index < end; index += 1) {
      +  for (let index = start; index <= end; index += 1) {
- name: missing-address
  app: bookings
  kind: away
  subject: Stop inventing places for guests
  faulty: "address: form.address,"
  edit:
    src/guests/index.js: |
      -    address: form.address || { city: 'unknown', country: 'GB' },
      +    address: form.address,
- name: string-id
  app: bookings
  kind: away
  subject: Prepare for opaque ids
  faulty: return guests.get(id);
  edit:
    src/guests/index.js: |
      -  return guests.get(Number(id));
      +  return guests.get(id);
- name: serialised-job
  app: bookings
  kind: away
  subject: Copy jobs so that callers cannot change them
  faulty: this.pending.push(JSON.parse(JSON.stringify(job)));
  edit:
    src/lib/queue.js: |
      -    this.pending.push(job);
      +    this.pending.push(JSON.parse(JSON.stringify(job)));
- name: fractional-deposit
  app: bookings
  kind: silent
  subject: Pass on the card fee
  faulty: return Math.round(amount) * 1.015;
  edit:
    src/payments.js: |
      -  return Math.round(amount);
      +  return Math.round(amount) * 1.015;
- name: empty-reduce
  app: bookings
  kind: top
  subject: Shorten the search for the best rate
  faulty: 'return rooms.reduce((best, room) => (room.rate < best.rate ? room : best));'
  edit:
    src/rooms/index.js: |
      -  return rooms.reduce((best, room) => (!best || room.rate < best.rate ? room : best), null);
      +  return rooms.reduce((best, room) => (room.rate < best.rate ? room : best));

- name: short-label
  app: warehouse
  kind: top
  subject: Give labels a fixed width
  faulty: int width = Settings.number("label.width");
  edit:
    src/main/java/com/example/warehouse/shipping/Shipper.java: |
      -        int width = Math.min(contents.length(), Settings.number("label.width"));
      +        int width = Settings.number("label.width");
- name: immutable-lines
  app: warehouse
  kind: away
  subject: Make orders defensive
  faulty: this.lines = List.copyOf(lines);
  edit:
    src/main/java/com/example/warehouse/orders/Order.java: |
      -        this.lines = lines;
      +        this.lines = List.copyOf(lines);
- name: unknown-carrier
  app: warehouse
  kind: away
  subject: Move to the cheaper contract
  faulty: carrier.default=economy
  edit:
    src/main/resources/warehouse.properties: |
      -carrier.default=post
      +carrier.default=economy
- name: no-space
  app: warehouse
  kind: top
  subject: Simplify districts
  faulty: return postcode.substring(0, postcode.indexOf(' '));
  edit:
    src/main/java/com/example/warehouse/shipping/Parser.java: |
      -        int space = postcode.indexOf(' ');
      -        return space < 0 ? postcode : postcode.substring(0, space);
      +        return postcode.substring(0, postcode.indexOf(' '));
- name: late-reorder
  app: warehouse
  kind: silent
  subject: Reorder less eagerly
  faulty: return available(item) < Settings.number("reorder.level");
  edit:
    src/main/java/com/example/warehouse/stock/Inventory.java: |
      -        return available(item) - quantity < Settings.number("reorder.level");
      +        return available(item) < Settings.number("reorder.level");
- name: shelf-format
  app: warehouse
  kind: away
  subject: Move glassware to the mezzanine
  faulty: register(new Item("VASE", "Glass vase", 1200, "B-7a", true));
  edit:
    src/main/java/com/example/warehouse/stock/Catalog.java: |
      -        register(new Item("VASE", "Glass vase", 1200, "B-7", true));
      +        register(new Item("VASE", "Glass vase", 1200, "B-7a", true));

- name: lower-case-currency
  app: billing
  kind: away
  subject: Trust the sign-up form
  faulty: currency=form.get("currency", "USD"),
  edit:
    billing/accounts.py: |
      -        currency=form.get("currency", "USD").upper(),
      +        currency=form.get("currency", "USD"),
- name: leaked-connection
  app: billing
  kind: away
  subject: Handle network trouble
  faulty: "except OSError:"
  edit:
    billing/gateway.py: |
      -    finally:
      +    except OSError:
      =        connections.release()
      +        return "failed"
- name: unknown-placeholder
  app: billing
  kind: away
  subject: Make reminders clearer
  faulty: '"overdue": "Hello {name}, your invoice was due on {due_date}.\n{invoice}\n{sender}",'
  edit:
    billing/mail.py: |
      -    "overdue": "Hello {name}, your invoice is overdue.\n{invoice}\n{sender}",
      +    "overdue": "Hello {name}, your invoice was due on {due_date}.\n{invoice}\n{sender}",
- name: raw-datetime
  app: billing
  kind: away
  subject: Leave formatting to the client
  faulty: '"renews_at": account.renews_at,'
  edit:
    billing/api.py: |
      -        "renews_at": account.renews_at.isoformat(),
      +        "renews_at": account.renews_at,
- name: lost-cents
  app: billing
  kind: silent
  subject: Make everyone pay the same
  faulty: return [cents // parts] * parts
  edit:
    billing/money.py: |
      -    share, extra = divmod(cents, parts)
      -    return [share + (1 if index < extra else 0) for index in range(parts)]
      +    return [cents // parts] * parts
- name: untaxed-country
  app: billing
  kind: top
  subject: Look rates up directly
  faulty: return VAT[country]
  edit:
    billing/tax.py: |
      -    return VAT.get(country, Decimal("0"))
      +    return VAT[country]

- name: capital-room
  app: bookings
  kind: away
  subject: Match codes exactly
  faulty: return ROOMS.find((room) => room.code === code);
  edit:
    src/rooms/index.js: |
      -  return ROOMS.find((room) => room.code === code.toLowerCase());
      +  return ROOMS.find((room) => room.code === code);
- name: missing-await
  app: bookings
  kind: away
  subject: Speed up the profile page
  faulty: const guest = loadGuest(body.guestId);
  edit:
    src/server.js: |
      -  const guest = await loadGuest(body.guestId);
      +  const guest = loadGuest(body.guestId);
- name: double-space
  app: bookings
  kind: top
  subject: Drop a needless step
  faulty: .filter(Boolean)
  edit:
    src/guests/index.js: |
      -    .filter(Boolean)
- name: small-queue
  app: bookings
  kind: silent
  subject: Use less memory
  faulty: "queueLimit: 12,"
  edit:
    src/config.js: |
      -  queueLimit: 25,
      +  queueLimit: 12,
- name: unknown-tier
  app: bookings
  kind: away
  subject: Follow the new brand names
  faulty: "tier: form.tier || 'member',"
  edit:
    src/guests/index.js: |
      -    tier: form.tier || 'basic',
      +    tier: form.tier || 'member',
- name: time-of-day
  app: bookings
  kind: silent
  subject: Remove a leftover slice
  faulty: return new Date(`${text}T00:00:00Z`);
  edit:
    src/lib/dates.js: |
      -  return new Date(`${text.slice(0, 10)}T00:00:00Z`);
      +  return new Date(`${text}T00:00:00Z`);

- name: lower-case-sku
  app: warehouse
  kind: away
  subject: Avoid a copy on each lookup
  faulty: return items.get(sku);
  edit:
    src/main/java/com/example/warehouse/stock/Catalog.java: |
      -        return items.get(sku.toUpperCase(Locale.ROOT));
      +        return items.get(sku);
- name: padded-quantity
  app: warehouse
  kind: top
  subject: Shorten a long line
  faulty: "int quantity = parts.length > 1 ? Integer.parseInt(parts[1]) : 1;"
  edit:
    src/main/java/com/example/warehouse/orders/Parser.java: |
      -            int quantity = parts.length > 1 ? Integer.parseInt(parts[1].strip()) : 1;
      +            int quantity = parts.length > 1 ? Integer.parseInt(parts[1]) : 1;
- name: rounded-down
  app: warehouse
  kind: silent
  subject: Send fewer half-empty boxes
  faulty: return Math.max(1, grams / limit);
  edit:
    src/main/java/com/example/warehouse/shipping/Shipper.java: |
      -        return Math.max(1, (grams + limit - 1) / limit);
      +        return Math.max(1, grams / limit);
- name: renamed-setting
  app: warehouse
  kind: away
  subject: Name settings consistently
  faulty: label.max.chars=24
  edit:
    src/main/resources/warehouse.properties: |
      -label.width=24
      +label.max.chars=24
- name: never-picked
  app: warehouse
  kind: away
  subject: Keep the picker to one job
  faulty: order.advance(Order.Status.NEW, Order.Status.PICKED);
  edit:
    src/main/java/com/example/warehouse/orders/Picker.java: |
      -        order.advance(Order.Status.NEW, Order.Status.PICKED);
- name: removed-while-walking
  app: warehouse
  kind: top
  subject: Walk the lines once
  faulty: order.lines.remove(line);
  edit:
    src/main/java/com/example/warehouse/orders/Picker.java: |
      -        order.lines.removeIf(line -> line.quantity() == 0);
      =        order.lines.sort(walkingOrder());
      =        for (Order.Line line : order.lines) {
      +            if (line.quantity() == 0) {
      +                order.lines.remove(line);
      +                continue;
      +            }

- name: new-priority
  app: helpdesk
  kind: away
  subject: Put outages ahead of everything
  faulty: return Priority.CRITICAL
  edit:
    src/helpdesk/intake.py: |
      =        if "outage" in words:
      -            return Priority.URGENT
      +            return Priority.CRITICAL
- name: ambiguous-column
  app: helpdesk
  kind: away
  subject: Date the replies
  faulty: create table replies (case_id integer, author text, minutes integer, opened text);
  edit:
    src/helpdesk/schema.sql: |
      -create table replies (case_id integer, author text, minutes integer);
      +create table replies (case_id integer, author text, minutes integer, opened text);
- name: forgotten-return
  app: helpdesk
  kind: away
  subject: Flatten the cache
  faulty: results.setdefault(key, function(*args))
  edit:
    src/helpdesk/utils.py: |
      -        if key not in results:
      -            results[key] = function(*args)
      -        return results[key]
      +        results.setdefault(key, function(*args))
- name: empty-team
  app: helpdesk
  kind: away
  subject: Update the rota
  faulty: legal = []
  edit:
    src/helpdesk/desk.toml: |
      -legal = ["counsel"]
      +legal = []
- name: no-subject
  app: helpdesk
  kind: top
  subject: Read headers directly
  faulty: subject = message["subject"].strip()
  edit:
    src/helpdesk/intake.py: |
      -        subject = message.get("subject", "").strip() or "(no subject)"
      +        subject = message["subject"].strip()
- name: unsigned-hook
  app: helpdesk
  kind: silent
  subject: Send smaller payloads
  faulty: return json.dumps(event, sort_keys=True, separators=(",", ":")).encode()
  edit:
    src/helpdesk/hooks.py: |
      -        return json.dumps(event, sort_keys=True).encode()
      +        return json.dumps(event, sort_keys=True, separators=(",", ":")).encode()
