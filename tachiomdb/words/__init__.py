"""Text as the words that keyword search matches. Nothing here knows of the database."""
