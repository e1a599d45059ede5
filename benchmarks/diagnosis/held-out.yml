# Bugs that the bundle is never tuned on, in the format of tuning.yml. To learn from one, move them all there, and
# write new ones first.
- name: no-yen-symbol
  app: billing
  kind: away
  subject: Drop an unused symbol
  faulty: 'SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}'
  edit:
    billing/money.py: |
      -SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
      +SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}
- name: quoted-number
  app: billing
  kind: away
  subject: Give more time to pay
  faulty: '"grace_days": "21",'
  edit:
    settings.json: |
      -  "grace_days": 14,
      +  "grace_days": "21",
- name: unparsed-calls
  app: billing
  kind: away
  subject: Trust the metering client
  faulty: 'usage.record_usage(body["account"], body["endpoint"], body["calls"])'
  edit:
    billing/api.py: |
      -    usage.record_usage(body["account"], body["endpoint"], int(body["calls"]))
      +    usage.record_usage(body["account"], body["endpoint"], body["calls"])
- name: no-card
  app: billing
  kind: away
  subject: Charge every account that owes
  faulty: 'if cents == 0:'
  edit:
    billing/gateway.py: |
      -    if cents == 0 or account.card is None:
      +    if cents == 0:
- name: renamed-field
  app: billing
  kind: away
  subject: Match the export format
  faulty: '_EVENTS[account_id].append({"endpoint": endpoint, "count": calls})'
  edit:
    billing/usage.py: |
      -    _EVENTS[account_id].append({"endpoint": endpoint, "calls": calls})
      +    _EVENTS[account_id].append({"endpoint": endpoint, "count": calls})
- name: round-trip
  app: billing
  kind: silent
  subject: Allow for both directions
  faulty: 'latency = 2 * LATENCY_MS[card["brand"]]'
  edit:
    billing/gateway.py: |
      -    latency = LATENCY_MS[card["brand"]]
      +    latency = 2 * LATENCY_MS[card["brand"]]
- name: no-extras
  app: bookings
  kind: away
  subject: Take the balcony off the suite
  faulty: '{ code: ''suite'', sleeps: 3, rate: 32000 },'
  edit:
    src/rooms/index.js: |
      -  { code: 'suite', sleeps: 3, rate: 32000, extras: ['bath', 'balcony'] },
      +  { code: 'suite', sleeps: 3, rate: 32000 },
- name: renamed-section
  app: bookings
  kind: away
  subject: Use the common word for switches
  faulty: 'flags: {'
  edit:
    src/config.js: |
      -  features: {
      +  flags: {
- name: lost-export
  app: bookings
  kind: away
  subject: Export less
  faulty: 'module.exports = { parseDay, addDays, nightsBetween, formatDay };'
  edit:
    src/lib/dates.js: |
      -module.exports = { parseDay, addDays, nightsBetween, formatDay, isWeekend };
      +module.exports = { parseDay, addDays, nightsBetween, formatDay };
- name: set-of-stays
  app: bookings
  kind: away
  subject: Never count a visit twice
  faulty: 'stays: new Set(),'
  edit:
    src/guests/index.js: |
      -    stays: [],
      +    stays: new Set(),
- name: deposit-rate
  app: bookings
  kind: silent
  subject: State shares as fractions
  faulty: 'depositRate: 0.2,'
  edit:
    src/config.js: |
      -  depositPercent: 20,
      +  depositRate: 0.2,
- name: no-room-fits
  app: bookings
  kind: top
  subject: Support older runtimes
  faulty: 'return { rooms: rooms.map(describeRoom), from: cheapest(rooms).rate };'
  edit:
    src/server.js: |
      -  return { rooms: rooms.map(describeRoom), from: cheapest(rooms)?.rate };
      +  return { rooms: rooms.map(describeRoom), from: cheapest(rooms).rate };
- name: renamed-carrier
  app: warehouse
  kind: away
  subject: Use the contract's name
  faulty: '"sealink", 1500);'
  edit:
    src/main/java/com/example/warehouse/shipping/Carriers.java: |
      -        "ferry", 1500);
      +        "sealink", 1500);
- name: unit-in-setting
  app: warehouse
  kind: away
  subject: Make limits easier to read
  faulty: 'parcel.max.grams=20kg'
  edit:
    src/main/resources/warehouse.properties: |
      -parcel.max.grams=20000
      +parcel.max.grams=20kg
- name: no-first-status
  app: warehouse
  kind: away
  subject: Prepare for loading from the database
  faulty: 'private Status status;'
  edit:
    src/main/java/com/example/warehouse/orders/Order.java: |
      -    private Status status = Status.NEW;
      +    private Status status;
- name: empty-order
  app: warehouse
  kind: top
  subject: Remove a dead branch
  faulty: 'String contents = order.lines.get(0).item().name();'
  edit:
    src/main/java/com/example/warehouse/shipping/Shipper.java: |
      -        String contents = order.lines.isEmpty() ? "empty" : order.lines.get(0).item().name();
      +        String contents = order.lines.get(0).item().name();
- name: bigger-boxes
  app: warehouse
  kind: silent
  subject: Use the new boxes
  faulty: 'parcel.max.grams=30000'
  edit:
    src/main/resources/warehouse.properties: |
      -parcel.max.grams=20000
      +parcel.max.grams=30000
- name: other-separator
  app: warehouse
  kind: top
  subject: Follow the new shelf signs
  faulty: 'return Integer.parseInt(shelf.split("/")[1]);'
  edit:
    src/main/java/com/example/warehouse/stock/Item.java: |
      -        return Integer.parseInt(shelf.split("-")[1]);
      +        return Integer.parseInt(shelf.split("/")[1]);
- name: unparsed-date
  app: helpdesk
  kind: away
  subject: Keep the date as it was sent
  faulty: 'opened=message["date"],'
  edit:
    src/helpdesk/intake.py: |
      -            opened=datetime.fromisoformat(message["date"]),
      +            opened=message["date"],
- name: unknown-topic
  app: helpdesk
  kind: away
  subject: Use the customer's word
  faulty: 'return "other"'
  edit:
    src/helpdesk/intake.py: |
      -        return "general"
      +        return "other"
- name: all-rows
  app: helpdesk
  kind: away
  subject: Show everyone in the report
  faulty: 'report_rows = "all"'
  edit:
    src/helpdesk/desk.toml: |
      -report_rows = 5
      +report_rows = "all"
- name: bare-hours
  app: helpdesk
  kind: away
  subject: Answer urgent cases within the hour
  faulty: 'Priority.URGENT: 1,'
  edit:
    src/helpdesk/models.py: |
      -    Priority.URGENT: timedelta(hours=2),
      +    Priority.URGENT: 1,
- name: other-digest
  app: helpdesk
  kind: silent
  subject: Use a stronger checksum
  faulty: 'status = self._transport(payload, hashlib.sha512(payload).hexdigest())'
  edit:
    src/helpdesk/hooks.py: |
      -        status = self._transport(payload, hashlib.sha256(payload).hexdigest())
      +        status = self._transport(payload, hashlib.sha512(payload).hexdigest())
- name: renamed-header
  app: helpdesk
  kind: top
  subject: Follow the queue's new schema
  faulty: 'self.store.add_reply(message["case_id"], message["author"], message["minutes"])'
  edit:
    src/helpdesk/desk.py: |
      -        self.store.add_reply(message["case"], message["author"], message["minutes"])
      +        self.store.add_reply(message["case_id"], message["author"], message["minutes"])
