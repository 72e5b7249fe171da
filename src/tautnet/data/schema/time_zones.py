"""Converts between wall-clock times and UTC, with NumPy and the standard library."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
lazy import zoneinfo

import numpy as np

from tautnet.common.errors import InputError
from tautnet.data.schema.columns import FloatArray

EPOCH = datetime(1970, 1, 1)

_TRANSITION_STEP = 900  # seconds; a zone's offset changes only at multiples of this
_MAX_TIMESTAMP = 6e10  # keeps a time within the years that `datetime` supports


def format_utc_offset(seconds: float) -> str:
    """Return an offset as "+09:00"."""
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


def get_time_zone_name(zone: tzinfo) -> str:
    """Return the IANA name of `zone`, or else its standard offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo, pytz
    path = getattr(zone, "_filename", "")  # dateutil
    if not name and "zoneinfo/" in path:
        name = path.rpartition("zoneinfo/")[2]
    if name:
        return str(name)
    moment = datetime(2020, 1, 1, tzinfo=zone)
    offset = (moment.utcoffset() or timedelta()) - (moment.dst() or timedelta())
    return format_utc_offset(offset.total_seconds())


def compute_utc_offsets(timestamps: FloatArray, zone_name: str, *, is_wall_clock: bool) -> FloatArray:
    """Return the zone's offset in seconds at each of `timestamps`, which are its wall-clock times or else in UTC."""
    zone = _load_time_zone(zone_name)
    clipped = np.clip(np.nan_to_num(timestamps), -_MAX_TIMESTAMP, _MAX_TIMESTAMP)
    if isinstance(zone, timezone):
        return np.full(len(timestamps), zone.utcoffset(None).total_seconds())
    steps, step_indices = np.unique(clipped // _TRANSITION_STEP, return_inverse=True)
    offsets = []
    for step in steps.tolist():
        naive = EPOCH + timedelta(seconds=step * _TRANSITION_STEP)
        moment = naive.replace(tzinfo=zone) if is_wall_clock else naive.replace(tzinfo=UTC).astimezone(zone)
        offsets.append((moment.utcoffset() or timedelta()).total_seconds())
    return np.array(offsets, np.float64)[step_indices]


def _load_time_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if name.startswith(("+", "-")):
        offset = timedelta(hours=int(name[1:3]), minutes=int(name[4:6]))
        return timezone(-offset if name[0] == "-" else offset)
    try:
        return zoneinfo.ZoneInfo(name)
    except KeyError, ValueError, OSError:
        problem = f"The time zone {name!r} is not in this system's database."
        raise InputError(problem, remedy="Install the package tzdata.") from None
