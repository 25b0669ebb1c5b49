"""Reading a database's statistics."""

from tachiomdb.engine.database import Database
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.parts.pieces import unindexed_rows
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.types import Stats
from tachiomdb.words.analyser import DEFAULT_LANGUAGE


def read_stats(database: Database, snapshot: Snapshot) -> Stats:
    head, manifest, live = snapshot.head, snapshot.manifest(), snapshot.live()
    model = snapshot.model()
    return Stats(
        documents=head.documents,
        tokens=head.tokens,
        dimension=head.dimension or None,
        vectors=head.vectors,
        model=model and model.name,
        file_bytes=database.environment.mapping.used_bytes(),
        centroids=manifest.generations[-1].centroids if manifest.generations else 0,
        side_centroids=policy.side_centroids(manifest),
        segments=len(manifest.segments),
        generations=len(manifest.generations),
        trainings=head.trainings,
        tail_documents=len(unindexed_rows(live, manifest, head.next_row)),
        drift=policy.drift(head, manifest),
        due=tuple(dict.fromkeys(task.kind for task in policy.due(head, manifest, live))),
        maintenance_error=database.maintenance_error,
        language=head.language or DEFAULT_LANGUAGE,
    )
