"""The web page in headless Chromium. As a package, it closes the browser and its event loop after its last test."""
