"""One reader for each format. Each fills a `Builder`; docs/data.md describes the layouts."""
