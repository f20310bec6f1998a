"""What a blob can hold, numbered as in PopEF."""

import enum


class NumberedEnum(enum.Enum):
    """Converts to int as the SDK's enums do, without comparing equal to another enum's members."""

    def __int__(self) -> int:
        return self.value


class BlobType(NumberedEnum):
    POPLAR_EXECUTABLE = 0
    METADATA = 1
    DATA_TENSOR = 2
    DATA_FEED = 3
    OPAQUE = 4
