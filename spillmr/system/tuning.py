"""The numbers that trade speed against memory. None of them changes a result."""

from spillmr.system.units import MIB

SPILL_BUFFER_BLOCK = MIB // 2
BYTES_FOR_AN_ARRAY = 1024


class Countdown:
    """Rests a shortcut that did not pay for some turns, after which it gets another trial.

    Ask `is_resting()` once a turn, and call `rest(turns)` after a trial that failed. `left` is
    the number of turns to go, and reading it takes none.
    """

    def __init__(self) -> None:
        self.left = 0

    def rest(self, turns: int) -> None:
        self.left = turns

    def is_resting(self) -> bool:
        """Take a turn, and tell whether the shortcut sits it out."""
        if not self.left:
            return False
        self.left -= 1
        return True
