name: irma
