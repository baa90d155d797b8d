openapi: 3.1.0
info: { title: Notes, version: "1" }
paths:
  /notes:
    post:
      operationId: add_note
      summary: Add a note
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                text: { type: string }
              required: [text]
      responses:
        "201": { description: "The note, with its number, its person and their agent" }
        "400": { description: The body is not a note }
        "401": { description: The token is missing or not valid here }
        "403": { description: The token lacks the scope notes.write }
