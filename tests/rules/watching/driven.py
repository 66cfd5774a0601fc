"""A `Reader` whose queries are run on the event loop, so that a test can feed it text."""

from stopwhen.formats import Piece
from stopwhen.rules.watching.reader import Reader


class Driven:
    def __init__(self, rule, **options):
        self.reader = Reader(rule, **options)

    def __getattr__(self, name):
        return getattr(self.reader, name)

    async def feed(self, text, token_ids=None):
        return await self._run(self.reader.read([Piece(self.reader.part, text)], token_ids))

    async def enter(self, part):
        marker = Piece("opener" if part == "reasoning" else "closer", "")
        return await self._run(self.reader.read([marker], ()))

    async def finish(self):
        return await self._run(self.reader.finish())

    @property
    def can_retry(self):
        return bool(self.reader.hit) and self.reader.action == "retry"

    async def rewind(self):
        reader = self.reader
        discarded = reader.text(whole=True)[reader.hit.cut :]
        await self._run(reader.rewind(reader.offset_of(reader.hit.cut)))
        return discarded

    async def _run(self, queries):
        part = self.reader.part
        for query in queries:
            await query.run_async()
        return self.reader.take(part)
