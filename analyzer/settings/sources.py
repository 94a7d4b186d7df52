"""Where logs come from, and how their fields are found."""

from hitproof.analyzer.settings.base import Section


class KafkaSettings(Section):
    pass


class AvroSettings(Section):
    pass


class MappingSettings(Section):
    pass
