def pytest_addoption(parser):
    parser.addoption("--backend", help="the user's own option, which Stridewise must not claim")
