"""A filter of the role's own, as many operators have one."""


def cores(quantity):
    return max(1, int(quantity[:-1]) // 1000 if quantity.endswith("m") else int(quantity))


class FilterModule:
    def filters(self):
        return {"cores": cores}
