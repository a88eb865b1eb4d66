"""Records that are no Examples."""

from tests.support.helpers import example, field, ints

INNER = example(count=ints(5))
RANKING = field(1, INNER) * 2 + field(2, INNER)
