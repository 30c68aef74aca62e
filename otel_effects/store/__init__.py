"""Operations, their evidence and the judgement derived from it, kept in a SQL database."""
