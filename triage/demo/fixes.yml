# The commits that fix the shop's bugs, keyed by the failing function. Each is a `triage.demo.history.DatedCommit`.
shipping_cost:
  subject: Charge the default rate for countries that have none
  hours_ago: 0
  edit:
    shop/shipping.py: |
      -    base = RATES[country]
      +    base = RATES.get(country, REST_OF_WORLD)

discounted:
  subject: Read a coupon's percentage as a number
  hours_ago: 0
  edit:
    shop/coupons.py: |
      -        return {row["code"]: row["percent"] for row in csv.DictReader(file)}
      +        return {row["code"]: int(row["percent"]) for row in csv.DictReader(file)}
