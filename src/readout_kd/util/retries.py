"""Waiting out a busy server or a short outage, whichever client makes the request."""

from collections.abc import Callable

from urllib3 import HTTPResponse, Retry
from urllib3.exceptions import MaxRetryError

from readout_kd.util.progress import log

# Waits of 0, 2, 4, 8, 16 and 16 seconds, or as long as the server asks, up to five minutes each.
POLICY = Retry(
    total=6,
    backoff_factor=1,
    backoff_max=16,
    retry_after_max=300,
    status_forcelist={408, 429, 500, 502, 503, 504},
)
# Their errors share no base class. The Hub's client has used both httpx and httpx2.
CLIENTS = ("requests", "gdown", "httpx", "httpx2")


def with_retries[Result](
    attempt: Callable[[], Result], progress: Callable[[], int] = int
) -> Result:
    """A long transfer may break many times, so the count starts again whenever `progress` grows."""
    retry, furthest = POLICY, progress()
    while True:
        try:
            return attempt()
        except Exception as error:
            if (response := getattr(error, "response", None)) is not None:
                may_pass = retry.is_retry("GET", response.status_code)
            else:
                may_pass = type(error).__module__.partition(".")[0] in CLIENTS
            if not may_pass:
                raise
            if (reached := progress()) > furthest:
                retry, furthest = POLICY, reached
            try:
                retry = retry.increment()
            except MaxRetryError:
                raise error from None
            log.warning("Trying again after this: %s", one_line(error))
            retry.sleep(HTTPResponse(headers=dict(getattr(response, "headers", {}))))


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
