from lab import lab  # noqa: F401
from own_agent import in_background, start  # noqa: F401
