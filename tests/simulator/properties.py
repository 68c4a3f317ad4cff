"""What must hold of a verdict on a scenario. Each function returns whether it does."""

from stacktree.model.ranks import RankSet


def _suspects(verdict):
    return set(RankSet.parse(verdict["suspects"]))


def names_the_smallest_groups(scenario, verdict):
    """A faulty rank of each root is named, and no healthy rank outside the smallest groups."""
    if scenario.absent or not scenario.faults:
        return True
    # To name nobody says as much as to name everybody.
    suspects = _suspects(verdict) or set(range(scenario.layout.ranks))
    groups = [root.group for root in scenario.roots]
    holds_one_of_each = all(suspects & group & scenario.faulty for group in groups)
    return holds_one_of_each and suspects <= scenario.faulty.union(*groups)


def breaks_ties(scenario, verdict):
    """Of a pair that history or sibling groups tell apart, the faulty rank alone is named."""
    if scenario.absent:
        return True
    pairs = [root.group for root in scenario.roots if root.tie_broken]
    return all(_suspects(verdict) & pair == scenario.faulty & pair for pair in pairs)


def is_never_wrong_at_high(scenario, verdict):
    """A healthy job is exempt: in one read, a rank that is late looks like one that has stopped."""
    if verdict["confidence"] != "high" or not scenario.faults:
        return True
    return _suspects(verdict) <= scenario.faulty


def has_a_true_status(scenario, verdict):
    return verdict["status"] != ("progressing" if scenario.faults else "hung")


def says_what_the_dumps_prove(scenario, verdict):
    """Without this, a verdict could keep the other properties by never being sure."""
    if scenario.absent:
        return True
    match [fault.kind for fault in scenario.faults]:
        case ["host-stops"]:
            return (verdict["kind"], verdict["confidence"]) == ("straggler", "medium")  # one read is never `high`
        case ["other-size" | "other-operation"]:
            return (verdict["kind"], verdict["status"]) == ("mismatch", "hung")
        case ["skips" | "other-group"]:
            return verdict["kind"] in ("mismatch", "deadlock")
    return True


PROPERTIES = (
    names_the_smallest_groups,
    breaks_ties,
    is_never_wrong_at_high,
    has_a_true_status,
    says_what_the_dumps_prove,
)
