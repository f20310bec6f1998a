"""A double of the SDK's inventory, for a Pod of four IPUs: those have no device files."""


class gcipuinfo:
    def getDevices(self):
        return [{"id": str(number)} for number in range(4)]
