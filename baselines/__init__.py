from aps_dspy import APS


def method_named(name, **settings):
    return APS(**settings)
