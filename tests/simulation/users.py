"""Users' settings, and the tree of accounts that they make."""

from typing import NamedTuple


def requested(works, resource):
    """Each copy takes one of "max_running"."""
    if resource == "max_running":
        return len(works)
    return sum(work.resources.get(resource, 0) for work in works)


class Cap(NamedTuple):
    """A quota in one resource, or `max_running`."""

    user: str
    resource: str
    most: int


class Users:
    """The settings are the same in every pool."""

    def __init__(self):
        self._settings = {}

    def set(self, user, settings):
        self._settings[user] = self._settings.get(user, {}) | settings

    def get(self, user, setting, default=None):
        return self._settings.get(user, {}).get(setting, default)

    def lineage(self, user):
        """The user, and then each account above."""
        parent = self.get(user, "parent")
        return [user, *self.lineage(parent)] if parent else [user]

    def is_in_a_tree(self, user):
        parents = [settings.get("parent") for settings in self._settings.values()]
        return bool(self.get(user, "parent")) or user in parents

    def may_have_guarantee(self, user):
        return any(self.get(each, "guarantee") for each in self.lineage(user))

    def caps_on(self, user):
        caps = []
        for each in self.lineage(user):
            caps += [Cap(each, *quota) for quota in self.get(each, "quota", {}).items()]
            if (most := self.get(each, "max_running", -1)) >= 0:
                caps.append(Cap(each, "max_running", most))
        return caps

    def counted(self, cap, copies, pool):
        """Those of `copies` that count against a cap in a pool."""
        return [c for c in copies if c.pool == pool and cap.user in self.lineage(c.user)]
