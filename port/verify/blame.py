"""Which module is at fault when one is given a wrong input."""

from collections.abc import Container

from port.verify.dump import Dump, Golden


def maker(golden: Golden) -> str:
    """An output is its module's work, and an input is the caller's."""
    call = golden.call
    return (call.parent if golden.is_input and call.parent else call).module


def origin(dump: Dump, wrong: Golden, right: Container[Golden]) -> str:
    """Follows a value back through the calls that only hand it on, as far as the last place where it was right."""
    for earlier in reversed(handed_on(dump, wrong)):
        if earlier in right:
            break
        wrong = earlier
    return maker(wrong)


def handed_on(dump: Dump, golden: Golden) -> list[Golden]:
    """The places up to this one where the same values appear."""
    return [other for other in dump.tensors.values() if other.array is golden.array and other.order <= golden.order]
