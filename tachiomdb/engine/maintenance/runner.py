"""Training, indexing and merging: staged over many small commits, then published by one."""

from collections.abc import Callable

from tachiomdb.engine import limits
from tachiomdb.engine.database import Database
from tachiomdb.engine.indexing import Job, index_rows
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.maintenance.policy import Task
from tachiomdb.engine.maintenance.sample import train_on
from tachiomdb.engine.parts.codecs import codec_of
from tachiomdb.engine.parts.generation import Generation, write_generation
from tachiomdb.engine.sealing import Sealer
from tachiomdb.engine.sessions import commit_once
from tachiomdb.engine.snapshot import Snapshot, read_records, read_within
from tachiomdb.engine.word_indexing import index_words
from tachiomdb.engine.writer import Writer
from tachiomdb.guards import Result, Waiting
from tachiomdb.index.workers import Workers
from tachiomdb.storage import files, parts
from tachiomdb.storage.manifest import GenerationInfo
from tachiomdb.storage.parts import PartWriter

_SWEPT_CHUNKS = 1024  # per commit


def tasks_due(snapshot: Snapshot) -> list[Task]:
    return policy.due(snapshot.head, snapshot.manifest(), snapshot.live())


def first_leftover(snapshot: Snapshot) -> int | None:
    return parts.first_leftover(snapshot.txn, snapshot.manifest().parts())


class Maintenance:
    """Of one collection, with the turn to maintain. Stopping it leaves only parts to sweep."""

    def __init__(
        self, database: Database, prefix: bytes, waiting: Callable[[], Waiting], workers: Workers
    ) -> None:
        self.database, self._waiting, self.workers = database, waiting, workers
        self._prefix, self.read = prefix, read_within(database.read, prefix)
        self._staged: list[tuple[bytes, bytes]] = []
        self._staged_bytes = 0
        self._words_are_changing = False  # and so are left to the next round of maintenance
        self._sealer: Sealer | None = None  # kept from step to step, with its copy of the centroids

    def write(self, work: Callable[[Writer], Result]) -> Result:
        """Commit what is staged, and `work`."""

        def after_staged(whole: Writer) -> Result:
            writer = whole.within(self._prefix)
            for key, value in self._staged:
                writer.txn.put(key, value)
            return work(writer)

        result = commit_once(self.database, after_staged, self._waiting())
        self._staged, self._staged_bytes = [], 0
        return result

    def _stage(self, key: bytes, value: bytes) -> None:
        self._staged.append((key, value))
        self._staged_bytes += len(value)
        if self._staged_bytes >= limits.STAGE_BYTES:
            self.write(lambda writer: None)

    def _new_part(self) -> PartWriter:
        return PartWriter(self.write(lambda writer: writer.head.take_part()), self._stage)

    def sweep(self) -> None:
        """Delete the parts that no manifest names: replaced ones, and those of abandoned work."""

        def delete_some(writer: Writer) -> None:
            kept, allowance = writer.manifest().parts(), _SWEPT_CHUNKS
            while allowance and (part := parts.first_leftover(writer.txn, kept)) is not None:
                allowance -= parts.delete_chunks(writer.txn, part, allowance)

        while self.read(first_leftover) is not None:
            self.write(delete_some)

    def train(self, fewest_tokens: int, centroids: int | None = None) -> None:
        """Publish a new generation or, if the database has fewer tokens, drop the index."""
        head, trained = self.read(lambda snapshot: snapshot.head), None
        policy.check_trainable(head)
        if head.tokens >= fewest_tokens:
            folder = files.scratch_folder(self.database.environment.path)
            trained = train_on(self.read, folder, self.workers, centroids)
        if trained is None:
            self.write(Writer.drop_index)
            return
        part = self._new_part()
        write_generation(part, trained)

        def publish(writer: Writer) -> None:
            count, end_row = len(trained.clustering.centroids), writer.head.next_row
            newest = GenerationInfo(part.number, count, head.tokens, head.churn, end_row)
            manifest = writer.manifest()
            manifest._replace(generations=(*manifest.generations, newest)).write(writer.txn)
            writer.head.mark_sealed()  # the tail may be huge, so it is not left to a writer
            writer.head.trainings += 1

        self.write(publish)

    def _newest_sealer(self, snapshot: Snapshot) -> Sealer:
        newest, sealer = snapshot.manifest().generations[-1].part, self._sealer
        if sealer is None or sealer.generation is None or sealer.generation.part.number != newest:
            generation = snapshot.open_part(Generation, newest)
            self._sealer = sealer = Sealer(codec_of(snapshot.head), generation, map_may_move=True)
        return sealer

    def _index(self, first_row: int, end_row: int) -> None:
        read = self.read
        job = Job(read, read(self._newest_sealer), self._new_part, self.workers, stepwise=True)
        new = index_rows(job, first_row, end_row)
        self.write(lambda writer: writer.publish(new))

    def _index_words(self, first_row: int, end_row: int) -> None:
        def publish(writer: Writer) -> None:
            self._words_are_changing = writer.head.names_stamp != head.names_stamp
            if not self._words_are_changing:  # or else it may hold a file's old name
                writer.publish_lexicon(new)

        head, live = self.read(lambda snapshot: (snapshot.head, snapshot.live()))
        if head.has_uncounted_texts:
            return self.write(Writer.defer_uncounted_texts)
        read, span = read_records(self.read), (first_row, end_row)
        new = index_words(read, live, span, head.language, self._new_part, self.workers)
        self.write(publish)

    def step(self, may_train: bool = True) -> Task | None:
        """Do the most urgent task, if there is one."""
        self.sweep()
        tasks = [t for t in self.read(tasks_due) if not (t.of_words and self._words_are_changing)]
        task = next((task for task in tasks if may_train or task.kind != "train"), None)
        if task is not None:
            if task.kind == "train":
                self.train(limits.TRAIN_TOKENS)
            elif task.of_words:
                self._index_words(task.first_row, task.end_row)
            else:
                self._index(task.first_row, task.end_row)
            self.sweep()
        return task

    def catch_up(self, may_train: bool = True) -> None:
        """Do what is due. It trains at most once, and so ends even while others write."""
        end_row = self.read(lambda snapshot: snapshot.head.next_row)
        while task := self.step(may_train):
            may_train = may_train and task.kind != "train"
            if task.kind == "merge" and task.first_row >= end_row:
                return

    def recluster(self, centroids: int | None = None) -> None:
        self.sweep()
        self.train(fewest_tokens=1, centroids=centroids)
        self.catch_up(may_train=False)

    def clear(self) -> None:
        """It takes the turn, so that no work on the old vectors is published afterwards."""
        self.write(Writer.clear)
        self.sweep()
