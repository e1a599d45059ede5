language: node
run: [node, traffic.js]
files:
  README.md: |
    # Bookings

    Hotel rooms, guests and reservations. Run the tests with `node --test`.
  package.json: |
    { "name": "bookings", "private": true, "scripts": { "test": "node --test" } }
  src/config.js: |
    module.exports = {
      maxNights: 28,
      pageSize: 10,
      depositPercent: 20,
      queueLimit: 25,
      locale: 'en-GB',
      features: {
        loyalty: true,
        waitlist: false,
      },
    };
  src/log.js: |
    function write(level, message, fields = {}) {
      const time = new Date(Date.now() - Number(process.env.CLOCK_BEHIND_MS || 0)).toISOString();
      console.log(JSON.stringify({ time, level, message, ...fields }));
    }

    module.exports = {
      debug: () => {},
      info: (message, fields) => write('info', message, fields),
      error: (message, fields) => write('error', message, fields),
    };
  src/lib/dates.js: |
    const DAY = 24 * 60 * 60 * 1000;

    function parseDay(text) {
      return new Date(`${text.slice(0, 10)}T00:00:00Z`);
    }

    function addDays(day, count) {
      return new Date(day.getTime() + count * DAY);
    }

    function nightsBetween(arrival, departure) {
      return Math.round((departure - arrival) / DAY);
    }

    function formatDay(day) {
      return day.toISOString().slice(0, 10);
    }

    function isWeekend(day) {
      return [5, 6].includes(day.getUTCDay());
    }

    module.exports = { parseDay, addDays, nightsBetween, formatDay, isWeekend };
  src/lib/queue.js: |
    const config = require('../config');
    const log = require('../log');

    class Queue {
      constructor(name, worker) {
        this.name = name;
        this.worker = worker;
        this.pending = [];
      }

      enqueue(job) {
        if (this.pending.length >= config.queueLimit) {
          log.error(`Queue ${this.name} is full, dropping job ${job.id}`);
          return false;
        }
        this.pending.push(job);
        return true;
      }

      async drain() {
        while (this.pending.length > 0) {
          await this.worker(this.pending.shift());
        }
      }
    }

    module.exports = { Queue };
  src/rooms/index.js: |
    const ROOMS = [
      { code: 'single', sleeps: 1, rate: 8000, extras: ['desk'] },
      { code: 'double', sleeps: 2, rate: 12000, extras: ['desk', 'bath'] },
      { code: 'family', sleeps: 4, rate: 18000, extras: ['cot', 'bath'] },
      { code: 'suite', sleeps: 3, rate: 32000, extras: ['bath', 'balcony'] },
    ];

    function findRoom(code) {
      return ROOMS.find((room) => room.code === code.toLowerCase());
    }

    function roomsFor(people) {
      return ROOMS.filter((room) => room.sleeps >= people);
    }

    function describeRoom(room) {
      return `${room.code}, sleeps ${room.sleeps}, with ${room.extras.join(' and ')}`;
    }

    function cheapest(rooms) {
      return rooms.reduce((best, room) => (!best || room.rate < best.rate ? room : best), null);
    }

    module.exports = { findRoom, roomsFor, describeRoom, cheapest };
  src/guests/index.js: |
    const guests = new Map();

    function toGuest(form) {
      return {
        id: guests.size + 1,
        name: form.name.trim(),
        address: form.address || { city: 'unknown', country: 'GB' },
        tier: form.tier || 'basic',
        stays: [],
      };
    }

    async function saveGuest(form) {
      const guest = toGuest(form);
      guests.set(guest.id, guest);
      return guest;
    }

    async function loadGuest(id) {
      return guests.get(Number(id));
    }

    function initials(guest) {
      return guest.name
        .split(' ')
        .filter(Boolean)
        .map((part) => part[0].toUpperCase())
        .join('');
    }

    module.exports = { saveGuest, loadGuest, initials };
  src/pricing/index.js: |
    const config = require('../config');
    const { addDays, isWeekend } = require('../lib/dates');

    const TIERS = {
      basic: { discount: 0, points: 1 },
      silver: { discount: 5, points: 2 },
      gold: { discount: 12, points: 3 },
    };
    const CITY_TAX = { GB: 0, FR: 250, DE: 300 };

    function nightlyRates(room, arrival, nights) {
      return Array.from({ length: nights }, (_, night) =>
        isWeekend(addDays(arrival, night)) ? Math.round(room.rate * 1.2) : room.rate,
      );
    }

    function loyaltyDiscount(guest, subtotal) {
      if (!config.features.loyalty) return 0;
      return Math.round((subtotal * TIERS[guest.tier].discount) / 100);
    }

    function cityTax(guest, nights) {
      return (CITY_TAX[guest.address.country] || 0) * nights;
    }

    function quote(room, guest, arrival, nights) {
      const subtotal = nightlyRates(room, arrival, nights).reduce((sum, rate) => sum + rate, 0);
      const total = subtotal - loyaltyDiscount(guest, subtotal) + cityTax(guest, nights);
      const deposit = Math.round((total * config.depositPercent) / 100);
      return { subtotal, total, deposit };
    }

    function formatPrice(pence) {
      return new Intl.NumberFormat(config.locale, { style: 'currency', currency: 'GBP' }).format(pence / 100);
    }

    module.exports = { quote, formatPrice };
  src/payments.js: |
    const log = require('./log');

    const ledger = [];

    function toMinorUnits(amount) {
      return Math.round(amount);
    }

    async function takeDeposit(reservation) {
      const amount = toMinorUnits(reservation.price.deposit);
      if (!Number.isInteger(amount) || amount < 0) {
        log.error('Payment provider rejected the deposit', { reservation: reservation.id, amount });
        return 'rejected';
      }
      ledger.push({ reservation: reservation.id, amount });
      return 'held';
    }

    function takings() {
      return ledger.reduce((sum, entry) => sum + entry.amount, 0);
    }

    module.exports = { takeDeposit, takings };
  src/confirmations.js: |
    const { formatDay } = require('./lib/dates');
    const { Queue } = require('./lib/queue');
    const { formatPrice } = require('./pricing');

    const sent = [];

    function renderConfirmation(job) {
      return [
        `Dear ${job.guestName},`,
        `we expect you on ${formatDay(job.arrival)}.`,
        `Your stay costs ${formatPrice(job.total)}.`,
      ].join('\n');
    }

    const outbox = new Queue('confirmations', async (job) => {
      sent.push(renderConfirmation(job));
    });

    module.exports = { outbox, sent };
  src/reservations.js: |
    const config = require('./config');
    const { outbox } = require('./confirmations');
    const { loadGuest } = require('./guests');
    const { parseDay, nightsBetween, formatDay } = require('./lib/dates');
    const log = require('./log');
    const { takeDeposit } = require('./payments');
    const { quote } = require('./pricing');
    const { findRoom } = require('./rooms');

    const reservations = [];

    async function reserve(request) {
      const guest = await loadGuest(request.guestId);
      const room = findRoom(request.room);
      const arrival = parseDay(request.arrival);
      const nights = nightsBetween(arrival, parseDay(request.departure));
      if (nights < 1 || nights > config.maxNights) {
        return { refused: 'length of stay' };
      }
      const reservation = {
        id: reservations.length + 1,
        guestId: guest.id,
        room: room.code,
        arrival,
        nights,
        price: quote(room, guest, arrival, nights),
      };
      reservation.payment = await takeDeposit(reservation);
      reservations.push(reservation);
      guest.stays.push(reservation.id);
      outbox.enqueue({ id: reservation.id, guestName: guest.name, arrival, total: reservation.price.total });
      return reservation;
    }

    function arrivals(page) {
      const start = page * config.pageSize;
      const end = Math.min(start + config.pageSize, reservations.length);
      const rows = [];
      for (let index = start; index < end; index += 1) {
        rows.push(`${formatDay(reservations[index].arrival)} ${reservations[index].room}`);
      }
      return rows;
    }

    module.exports = { reserve, arrivals };
  src/server.js: |
    const { outbox } = require('./confirmations');
    const { saveGuest, loadGuest, initials } = require('./guests');
    const log = require('./log');
    const { takings } = require('./payments');
    const { reserve, arrivals } = require('./reservations');
    const { roomsFor, describeRoom, cheapest } = require('./rooms');

    async function showGuest(body) {
      const guest = await loadGuest(body.guestId);
      return { initials: initials(guest), stays: guest.stays.length };
    }

    function searchRooms(body) {
      const rooms = roomsFor(body.people);
      return { rooms: rooms.map(describeRoom), from: cheapest(rooms)?.rate };
    }

    async function housekeeping() {
      await outbox.drain();
      return { takings: takings() };
    }

    const routes = {
      'POST /guests': saveGuest,
      'GET /guest': showGuest,
      'GET /rooms': searchRooms,
      'POST /reservations': reserve,
      'GET /arrivals': (body) => arrivals(body.page),
      'POST /housekeeping': housekeeping,
    };

    async function handle(route, body) {
      try {
        const response = JSON.stringify(await routes[route](body));
        log.info(`${route} 200`, { bytes: response.length });
        return response;
      } catch (error) {
        log.error(`${route} failed`, { stack: error.stack });
        return null;
      }
    }

    module.exports = { handle };
  test/dates.test.js: |
    const assert = require('node:assert');
    const test = require('node:test');
    const { addDays, formatDay } = require('../src/lib/dates');

    test('adds days', () => assert.equal(formatDay(addDays(new Date(0), 2)), '1970-01-03'));
  traffic.js: |
    process.env.CLOCK_BEHIND_MS = 4 * 3600 * 1000;
    const { handle } = require('./src/server');

    let seed = 7;
    const pick = (choices) => choices[(seed = (seed * 48271) % 2147483647) % choices.length];

    (async () => {
      for (let id = 1; id <= 80; id += 1) {
        const address = pick([{ country: 'FR' }, { country: 'GB' }, { country: 'US' }, undefined]);
        await handle('POST /guests', { name: pick(['Guest One', 'Guest  Two', 'Three']), address, tier: pick([undefined, 'silver', 'gold']) });
        await handle('GET /rooms', { people: pick([1, 2, 4, 9]) });
        await handle('POST /reservations', {
          guestId: pick([id, id, String(id)]), room: pick(['single', 'double', 'Family', 'suite']),
          arrival: pick(['2030-05-01', '2030-05-03', '2030-05-02T15:00']), departure: pick(['2030-05-06', '2030-05-09']),
        });
        await handle('GET /guest', { guestId: id });
        await handle('GET /arrivals', { page: pick([0, 1, 2]) });
        if (id % 20 === 0) await handle('POST /housekeeping', {});
      }
    })();
unrelated:
  - subject: Add twin rooms
    edit:
      src/rooms/index.js: |
        =  { code: 'single', sleeps: 1, rate: 8000, extras: ['desk'] },
        +  { code: 'twin', sleeps: 2, rate: 11000, extras: ['desk'] },
  - subject: Allow stays of up to 60 nights
    edit:
      src/config.js: |
        -  maxNights: 28,
        +  maxNights: 60,
  - subject: Collect city tax for Italy
    edit:
      src/pricing/index.js: |
        -const CITY_TAX = { GB: 0, FR: 250, DE: 300 };
        +const CITY_TAX = { GB: 0, FR: 250, DE: 300, IT: 400 };
  - subject: Raise the weekend surcharge
    edit:
      src/pricing/index.js: |
        -    isWeekend(addDays(arrival, night)) ? Math.round(room.rate * 1.2) : room.rate,
        +    isWeekend(addDays(arrival, night)) ? Math.round(room.rate * 1.25) : room.rate,
  - subject: Trace reservation requests
    edit:
      src/reservations.js: |
        =async function reserve(request) {
        +  log.debug('reserving', { room: request.room });
  - subject: Keep the guest's notes on a reservation
    edit:
      src/reservations.js: |
        =    room: room.code,
        +    notes: request.notes || '',
  - subject: Add a health route
    edit:
      src/server.js: |
        =const routes = {
        +  'GET /health': () => ({ status: 'up' }),
  - subject: Sign confirmations
    edit:
      src/confirmations.js: |
        +    'We look forward to seeing you.',
        =  ].join('\n');
  - subject: Document the date helpers
    edit:
      src/lib/dates.js: |
        +/**
        + * Days are Date objects at midnight UTC.
        + * Never use local getters on them: the servers run in several zones.
        + */
        =const DAY = 24 * 60 * 60 * 1000;
  - subject: Record when a guest joined
    edit:
      src/guests/index.js: |
        =    id: guests.size + 1,
        +    joined: Date.now(),
  - subject: Expose the depth of a queue
    edit:
      src/lib/queue.js: |
        +  depth() {
        +    return this.pending.length;
        +  }
        +
        =  enqueue(job) {
  - subject: Date each ledger entry
    edit:
      src/payments.js: |
        -  ledger.push({ reservation: reservation.id, amount });
        +  ledger.push({ reservation: reservation.id, amount, at: Date.now() });
  - subject: Add a platinum tier
    edit:
      src/pricing/index.js: |
        =const TIERS = {
        +  platinum: { discount: 18, points: 5 },
  - subject: Test going back a day
    edit:
      test/dates.test.js: |
        +test('goes back', () => assert.equal(formatDay(addDays(new Date(0), -1)), '1969-12-31'));
        =test('adds days', () => assert.equal(formatDay(addDays(new Date(0), 2)), '1970-01-03'));
  - subject: Say where the settings are
    edit:
      README.md: |
        =Hotel rooms, guests and reservations. Run the tests with `node --test`.
        +Settings are in `src/config.js`.
