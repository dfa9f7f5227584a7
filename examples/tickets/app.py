"""A ticket shop on Flask and SQLAlchemy. It can sell one seat twice.

`python3 app.py migrate` makes its tables. `python3 app.py fixed` serves it with the race mended.
"""

import os
import sys

from flask import Flask, request
from sqlalchemy import ForeignKey, String, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker


class Base(DeclarativeBase):
    pass


class Buyer(Base):
    __tablename__ = "buyers"
    id: Mapped[int] = mapped_column(primary_key=True)
    token: Mapped[str] = mapped_column(String(40), unique=True)


class Show(Base):
    __tablename__ = "shows"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str] = mapped_column(String(80))
    price: Mapped[int]
    seats: Mapped[int]


class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    show_id: Mapped[int] = mapped_column(ForeignKey("shows.id"))
    buyer_id: Mapped[int] = mapped_column(ForeignKey("buyers.id"))


url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
engine = create_engine(url, pool_size=16)
Session = sessionmaker(engine)
app = Flask(__name__)


@app.post("/tickets")
def book() -> tuple[dict[str, int | str], int]:
    token = request.headers.get("Authorization", "").removeprefix("Token ")
    with Session.begin() as session:
        buyer = session.scalar(select(Buyer).where(Buyer.token == token))
        if buyer is None:
            return {"error": "unknown token"}, 401
        query = select(Show).where(Show.id == request.get_json()["show"])
        show = session.scalar(query.with_for_update() if "fixed" in sys.argv else query)
        if show is None or show.seats == 0:
            return {"error": "sold out"}, 409
        show.seats -= 1
        session.flush()
        ticket = Ticket(show_id=show.id, buyer_id=buyer.id)
        session.add(ticket)
        session.flush()
        return {"id": ticket.id}, 201


def migrate() -> None:
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.add_all(Buyer(token=f"buyer-{number}") for number in range(100))
        session.add_all(Show(title=f"Night {number}", price=30, seats=50_000) for number in range(10))


if __name__ == "__main__":
    if "migrate" in sys.argv:
        migrate()
    else:
        app.run(port=int(os.environ["PORT"]))
