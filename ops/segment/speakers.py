"""Which voices of a corpus's recordings are one person, and what each person is called."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.listening import voices
from voxrecipe.ops.listening.voices import Voice
from voxrecipe.ops.segment.spoken import is_numbered
from voxrecipe.ops.segment.turns import Talker

_FEWEST_WINDOWS_ALONE, _FAR_APART = 8, 1.25


class Appearance(NamedTuple):
    recording: Clip
    talker: Talker
    number: int
    """From 1, in the order in which the recording's voices are first heard."""
    is_alone: bool

    @property
    def name(self) -> str | None:
        """Its label, unless that only numbers the recording's speakers."""
        label = self.talker.label
        return None if not label or is_numbered(label) else label

    @property
    def keeps_speaker(self) -> bool:
        return self.is_alone and not self.talker.label and bool(self.recording.speaker)


Person = list[Appearance]


def find_people(appearances: Sequence[Appearance], limit: float, most: int | None) -> list[Person]:
    """In the order of the recordings. With `most`, those who say least join the nearest other."""
    known = [(each, each.talker.voice) for each in appearances if each.talker.voice]

    def may_join(index: int, group: list[int]) -> bool:
        if (one := known[index][0]).is_alone and not one.name:
            return True
        return not any(_are_two_people(one, known[other][0]) for other in group)

    def voice_of(group: list[int]) -> Voice:
        return Voice.joined([known[index][1] for index in group])

    groups = voices.link([voice for _, voice in known], limit, may_join)
    if most and len(groups) > most:
        groups.sort(key=lambda group: -float(voice_of(group).windows))
        groups, extras = groups[:most], groups[most:]
        kept = list(map(voice_of, groups))
        for extra in extras:
            apart = [float(voice_of(extra).separation(voice)) for voice in kept]
            groups[apart.index(min(apart))] += extra
    people = [[known[index][0] for index in sorted(group)] for group in groups]

    # Where no voice is known, a name is all that there is to go by.
    by_name = {each.name: person for person in people for each in person if each.name}
    for each in appearances:
        if not each.talker.voice:
            person = by_name.setdefault(each.name, []) if each.name else []
            people += [] if person else [person]
            person.append(each)
    places = {each.talker: place for place, each in enumerate(appearances)}
    people = [sorted(person, key=lambda each: places[each.talker]) for person in people]
    return sorted(people, key=lambda person: places[person[0].talker])


def name_people(people: Sequence[Person], limit: float) -> dict[Talker, str | None]:
    """A name that is made up says where the person first speaks, so it never passes to another."""
    holders: dict[str | None, set[int]] = defaultdict(set)
    for index, person in enumerate(people):
        for each in person:
            holders[each.talker.label].add(index)
    main = max(filter(None, map(_voice, people)), key=lambda v: float(v.windows), default=None)
    needs = [_needs_a_name(person, main, limit) for person in people]

    names: dict[Talker, str | None] = {}
    for person, needs_a_name in zip(people, needs, strict=True):
        first = min(person, key=lambda each: (not each.name, not each.talker.label))
        label = first.talker.label
        if label and len(holders[label]) == 1:
            name = label
        elif label or (needs_a_name and sum(needs) > 1):
            name = f"{first.recording.id}-{label or f'voice-{first.number}'}"
        else:
            name = None
        own = {each.recording.speaker for each in person if each.keeps_speaker}
        for each in person:
            speaker = each.recording.speaker
            keeps = each.keeps_speaker or not name or (speaker in own and not label)
            names[each.talker] = speaker if keeps else name
    return names


def _needs_a_name(person: Person, main: Voice | None, limit: float) -> bool:
    """A short clip or two are proof of another person only if they are far from the main voice."""
    unnamed = [each for each in person if not each.keeps_speaker]
    if not all(each.is_alone for each in unnamed):
        return True
    if not (main and (voice := _voice(unnamed))):
        return False
    is_far = voice.separation(main) >= _FAR_APART * limit
    return bool(is_far or voice.windows >= _FEWEST_WINDOWS_ALONE)


def _voice(person: Person) -> Voice | None:
    known = [each.talker.voice for each in person if each.talker.voice]
    return Voice.joined(known) if known else None


def _are_two_people(one: Appearance, other: Appearance) -> bool:
    """Whatever they sound like."""
    if one.name and other.name and one.name != other.name:
        return True
    if one.recording is not other.recording:
        return False
    have_labels = bool(one.talker.label and other.talker.label)
    return one.talker.channel != other.talker.channel or have_labels
