-- What kiln 0.1.0 tuned for tests/tune/test_first_run.py's Compact on the device "faulty", without the compiled code.
-- It is never regenerated: files like it are in users' hands.
PRAGMA application_id = 1263094926;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE kiln_entries_1 (topic BLOB, key BLOB, kind INTEGER, device TEXT, driver TEXT, problem TEXT, kernel TEXT, detail INTEGER, effort INTEGER, cost INTEGER, first_cost INTEGER, used INTEGER, checksum INTEGER, value BLOB, PRIMARY KEY (topic, key));
INSERT INTO "kiln_entries_1" VALUES(X'B706230829E4AE3794957C6CB40D8399',X'A60C5FACCC609CAD0E00000000000000',2,'Test GPU','1','conv float32 1x1x20x24x64, 64x1x3x3x64','conv_winograd 4 2 4 64 4',14,10000,1113897,1731244,1798915848,-482340310181794963,NULL);
INSERT INTO "kiln_entries_1" VALUES(X'C9F4E105061E5CBC580792A97DF1FF2F',X'A60C5FACCC609CAD0E00000000000000',2,'Test GPU','1','conv float32 1x1x20x24x64, 48x1x3x3x64','conv_winograd 4 2 4 64 2',14,10000,2192338,2192338,1798915848,-6408178401949735654,NULL);
INSERT INTO "kiln_entries_1" VALUES(X'9AB0C70596ADFAD45C2CF0EF68969169',X'A60C5FACCC609CAD0E00000000000000',2,'Test GPU','1','conv float32 1x1x20x24x3, 64x1x3x3x3','conv_direct 8 2 1 64',14,10000,1683493,1683493,1798915848,144885984080835942,NULL);
COMMIT;
