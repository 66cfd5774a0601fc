from tests.engines.contract import EngineContract


class TestEmbedded(EngineContract):
    pass
