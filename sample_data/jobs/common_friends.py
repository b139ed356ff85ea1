"""Tuple keys and list values. Each line is `person: friend friend ...`.

spillmr run sample_data/jobs/common_friends.py sample_data/friends.txt
"""

import spillmr


class CommonFriends(spillmr.Job):
    """For each two friends, the friends that they share."""

    columns = ["person", "friend", "shared"]

    def mapper(self, path, line):
        person, listed = line.split(":")
        friends = listed.split()
        for friend in friends:
            yield tuple(sorted([person, friend])), friends

    def reducer(self, pair, friend_lists):
        lists = list(friend_lists)
        if len(lists) == 2:  # Each of them names the other.
            yield pair, sorted(set(lists[0]) & set(lists[1]))
