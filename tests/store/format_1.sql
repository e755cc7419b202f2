BEGIN TRANSACTION;
CREATE TABLE answers (
        state INTEGER NOT NULL,     -- the first 8 bytes of the state's hash, big-endian
        state_end BLOB NOT NULL,    -- the other 8
        form INTEGER NOT NULL,
        run INTEGER NOT NULL,
        request_id TEXT,
        numbers BLOB NOT NULL
    );
INSERT INTO "answers" VALUES(-3558604979569723472,X'659CA21DB12ACCD1',1,1,'req_00000000000000000000000000000001',X'D81533C2DB83F03E333333333333EB3F00000000000000408FC2F5285C8FEA3F295C8FC2F528BC3F00000000000000007B14AE47E17AEC3FAE47E17A14AEFF3F0AD7A3703D0AEF3F7B14AE47E17A843F0000000000000000AE47E17A14AEEF3F');
INSERT INTO "answers" VALUES(-9168682837601988532,X'F260636F910CC6A3',1,1,'req_00000000000000000000000000000002',X'D81533C2DB83F03E0AD7A3703D0AC73F0000000000000040000000000000F03F00000000000000000000000000000000000000000000F03F0000000000000000000000000000F03F000000000000F03F00000000000000000000000000000000');
INSERT INTO "answers" VALUES(-8077694781416490033,X'1B3D998173F06BAF',1,1,'req_00000000000000000000000000000003',X'D81533C2DB83F03E7B14AE47E17AA43F000000000000F03FA4703D0AD7A3E83FEC51B81E85EBC13F333333333333EB3F7B14AE47E17A843FE17A14AE47E1FE3FCDCCCCCCCCCCEC3F0000000000000000EC51B81E85EBB13FC3F5285C8FC2ED3F');
CREATE TABLE forms (id INTEGER PRIMARY KEY, form TEXT NOT NULL UNIQUE);
INSERT INTO "forms" VALUES(1,'{"scope":"8902f0c2d822e90c2f7c631bc078d6cf","layout":"none","model":"jev-1.14.0","fields":[["749a070c05915a81bbef079d054f776d",1,0.11320754716981132],["e708529089f95aec247f93a95fc26d97",5,0.5377358490566038],["3992e84bc0a6f89aee81bec522afef5f",5,0.3490566037735849]]}');
CREATE TABLE jobs (file TEXT PRIMARY KEY, name TEXT NOT NULL);
INSERT INTO "jobs" VALUES('jobs/job.yaml','job');
CREATE TABLE ledger (
        job TEXT NOT NULL,
        day TEXT NOT NULL,
        run INTEGER NOT NULL,
        basis TEXT NOT NULL,
        purpose TEXT NOT NULL,
        model TEXT NOT NULL,
        questions TEXT NOT NULL,
        usd_per_million_input_tokens REAL,
        requests INTEGER NOT NULL,
        rows INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        charged_usd REAL NOT NULL,
        saved_usd REAL NOT NULL,
        PRIMARY KEY (job, day, run, basis, purpose, model, questions)
    ) WITHOUT ROWID;
INSERT INTO "ledger" VALUES('job','2027-01-02',1,'priced','label','jev-1.14.0','{"urgent":0.11320754716981132,"team":0.5377358490566038,"mood":0.3490566037735849}',0.042,3,3,1125,225,4.72500000000000100908e-05,4.72500000000000100908e-05,0.0);
CREATE TABLE refreshes (job TEXT, output TEXT, first_run INTEGER NOT NULL, PRIMARY KEY (job, output));
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        job TEXT NOT NULL,
        kind TEXT NOT NULL,     -- run, sample or label
        started TEXT NOT NULL,  -- UTC, ISO 8601
        output TEXT NOT NULL,
        budget TEXT NOT NULL,   -- JSON: the caps it ran under
        outcome TEXT,           -- NULL while it runs, and for good if it was killed
        summary TEXT            -- JSON
    );
INSERT INTO "runs" VALUES(1,'job','run','2027-01-02T17:37:25+00:00','jobs/out/rows.parquet','{}','complete','{"rows":3,"ok":3,"empty":0,"failed":0,"pending":0,"reused":0,"requests":3,"retries":0,"input_tokens":1125,"output_tokens":225,"cost_usd":0.00004725000000000001,"saved_usd":0.0,"seconds":0.06693889899997885,"outcome":"complete","message":null,"job":"job","run":1,"output":"jobs/out/rows.parquet","store":"jobs/store","created_store":true,"resumed_refresh":false,"skipped_lines":0,"corrected":null,"unknown_calls":0,"unknown_usd":0.0,"bound_by":"machine","distributions":{"urgent":{"false":2,"true":1},"team":{"billing":0,"technical":1,"sales":2},"mood":{"Calm":1,"Annoyed":0,"Angry":2}},"models":{"jev-1.14.0":3},"failures":{},"first_errors":{},"retries_by_cause":{},"packing":null,"changes":[]}');
CREATE INDEX runs_by_job ON runs (job);
CREATE UNIQUE INDEX answers_by_state ON answers (state, form)
    ;
COMMIT;
PRAGMA user_version = 1;
