"""The badge routes in the style of FastAPI's tutorial: an ORM session, one query and a response model."""

import os
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, FastAPI
from sqlalchemy import create_engine, make_url, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session

from threadcred.services.badges import store
from threadcred.services.badges.routes import BadgeRequest, Badges, Bucket

app = FastAPI()
engine = create_engine(make_url(os.environ["THREADCRED_DATABASE_URL"]).set(drivername="postgresql+psycopg"))


class Base(DeclarativeBase):
    pass


class BadgeRow(Base):
    __table__ = store.badges
    id: Mapped[str]
    hash: Mapped[str]
    level: Mapped[str]


def open_session() -> Iterator[Session]:
    with Session(engine) as session:
        yield session


Database = Annotated[Session, Depends(open_session)]


@app.post("/v1/badges", response_model=Badges)
def get_badges(request: BadgeRequest, session: Database) -> object:
    rows = {row.id: row for row in session.scalars(select(BadgeRow).where(BadgeRow.id.in_(request.ids)))}
    return {"badges": {id_: rows.get(id_) for id_ in request.ids}}


@app.get("/v1/buckets/{prefix}", response_model=Bucket)
def get_bucket(prefix: str, session: Database) -> object:
    query = select(BadgeRow.hash, BadgeRow.level).where(BadgeRow.hash >= prefix, BadgeRow.hash < prefix + "g")
    return {"levels": dict(session.execute(query).all())}
