from datetime import date, timedelta


def working_days(first: date, last: date) -> int:
    """Count the days from Monday to Friday between two dates, both included."""
    if last < first:
        raise ValueError("last is before first")
    return sum((first + timedelta(days)).weekday() < 5 for days in range((last - first).days + 1))
